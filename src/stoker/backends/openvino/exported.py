"""From a folder that optimum-intel exported to a running back end."""

from pathlib import Path

import openvino as ov

from stoker.backends.openvino.devices import choose_device, reason_of
from stoker.backends.openvino.launch import Blueprint, launch, weight_copies
from stoker.backends.openvino.rewiring import EXPORTED_INPUTS, paged_graph, plain_graph
from stoker.backends.sizing import CacheSize, size_cache
from stoker.core.backend import Backend
from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.models import LoadOptions
from stoker.core.requests import Json
from stoker.formats.files import fingerprint_files, read_json, require_file
from stoker.models.rotary import rope_type

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_UNSTATED_CONTEXT = 2048
"""Models with ALiBi state no limit. This is what the best known were trained for."""
_WIDTH_KEYS = ("hidden_size", "n_embd", "d_model")
_EXPORT = (
    "Export it with `optimum-cli export openvino --task text-generation-with-past`, "
    "without --disable-stateful."
)


def load_exported(folder: Path, options: LoadOptions) -> Backend:
    config = read_json(folder / "config.json")
    xml, weights = (require_file(folder / f"openvino_model.{kind}") for kind in ("xml", "bin"))
    device = choose_device(options.device)
    context = _context(config, options.context)
    width = _first_number(config, _WIDTH_KEYS) or 1
    graph = _read(xml, weights)  # This only maps the weights.
    _require_stateful_decoder(graph, xml)
    # Floats take double: 16 bits are widened to 32, and 32 are held beside their source.
    copies = weight_copies(width) if _is_quantised(graph) else 2

    def size(token_bytes: int, step_bytes: int = 0) -> CacheSize:
        weight_bytes = weights.stat().st_size * copies + step_bytes
        return size_cache(
            options, model_context=context, weight_bytes=weight_bytes, token_bytes=token_bytes
        )

    size(token_bytes=0)  # Refuses weights that cannot fit, before any is read.
    blueprint = Blueprint(
        paged=lambda: paged_graph(graph),
        plain=lambda: plain_graph(graph),
        size=size,
        width=width,
        identity=fingerprint_files([xml, weights]),
    )
    return launch(blueprint, device, options)


def _is_quantised(graph: ov.Model) -> bool:
    constants = (node for node in graph.get_ops() if node.get_type_name() == "Constant")
    largest = max(constants, key=lambda node: node.get_byte_size())
    return bool(largest.get_element_type().is_integral())


def _read(xml: Path, weights: Path) -> ov.Model:
    try:
        return ov.Core().read_model(xml, weights)
    except RuntimeError as error:
        raise ModelError(
            f"{xml} or its .bin is damaged, cut short or too new for this OpenVINO "
            f"({reason_of(error)}). If both are whole, export the model with this OpenVINO."
        ) from None


def _require_stateful_decoder(graph: ov.Model, xml: Path) -> None:
    if not any("logits" in port.names and port.partial_shape.rank == 3 for port in graph.outputs):
        raise ModelError(f"{xml} does not predict tokens, so it cannot generate text. {_EXPORT}")
    states = [variable.info.data_shape for variable in graph.get_variables()]
    if not states:
        raise ModelError(f"{xml} is not a stateful causal model: it holds no KV cache. {_EXPORT}")
    # Keys and values have a dynamic token axis besides the batch. Recurrent layers are traced for
    # one whole prompt and then single tokens, and may give wrong logits for anything else.
    if any(sum(axis.is_dynamic for axis in shape) < 2 for shape in states):
        raise UnsupportedModelError(
            f"{xml} has recurrent layers, which are not implemented for exported models. "
            "Serve the original model or a GGUF of it."
        )
    names = {port.any_name for port in graph.inputs}
    if odd := (names - EXPORTED_INPUTS) or ({"input_ids"} - names):
        raise UnsupportedModelError(
            f"The inputs of {xml} differ from a text decoder's in {', '.join(sorted(odd))}. "
            "Serve the original model or a GGUF of it."
        )


def _context(config: Json, asked: int | None) -> int:
    longest = _first_number(config, _CONTEXT_KEYS) or asked or _UNSTATED_CONTEXT
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if rope_type(rope) != "longrope":
        return longest
    # Past this the graph changes the angles of every token in the batch, which voids the cache.
    key = "original_max_position_embeddings"
    original = int(rope.get(key) or config.get(key) or longest)
    if original < (asked or 0) <= longest:
        raise ModelError(
            f"An exported model with LongRoPE is limited to {original} tokens. "
            "Lower --context, or serve the original model."
        )
    return original


def _first_number(config: Json, keys: tuple[str, ...]) -> int | None:
    values = (config.get(key) for key in keys)
    return next((value for value in values if isinstance(value, int) and value > 0), None)

"""From a folder of safetensors to a running back end."""

from pathlib import Path

import openvino as ov

from stoker.backends.openvino.devices import choose_device
from stoker.backends.openvino.graph import build_graph
from stoker.backends.openvino.launch import Blueprint, launch, weight_copies
from stoker.backends.openvino.paged_attention import PagedAttention
from stoker.backends.openvino.plain_attention import PlainAttention
from stoker.backends.openvino.weights import Weights
from stoker.backends.openvino_reach import require_graph
from stoker.backends.sizing import CacheSize, size_cache
from stoker.backends.weight_cache import FORMAT_VERSION
from stoker.core.backend import Backend
from stoker.core.models import LoadOptions
from stoker.models.tensors import load_decoder


def load_safetensors(folder: Path, options: LoadOptions) -> Backend:
    architecture, source = load_decoder(folder, options.context)
    require_graph(architecture)
    device = choose_device(options.device)
    # Full precision has no file to fall back on, so it holds float32 weights and their repacking.
    parameter_bytes = 8 if options.precision == "full" else weight_copies(architecture.width)

    def size(token_bytes: int, step_bytes: int = 0) -> CacheSize:
        return size_cache(
            options,
            model_context=architecture.context,
            weight_bytes=source.parameters * parameter_bytes + step_bytes,
            token_bytes=token_bytes,
        )

    size(token_bytes=0)  # Refuses weights that cannot fit, before any is read.
    weights = Weights(folder, source, options)

    def paged() -> ov.Model:
        return build_graph(architecture, weights.tensors, PagedAttention(architecture))

    def plain() -> ov.Model:
        attention = PlainAttention(architecture)
        graph = build_graph(architecture, weights.tensors, attention)
        return ov.Model(graph.get_results(), attention.sinks, graph.get_parameters())

    identity = (FORMAT_VERSION, source.fingerprint, architecture, options.precision)
    with weights.passing_through():
        return launch(Blueprint(paged, plain, size, architecture.width, identity), device, options)

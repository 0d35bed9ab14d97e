"""From a folder of safetensors to a running back end."""

from pathlib import Path

import openvino as ov

from stoker.backends.openvino import rotated
from stoker.backends.openvino.architectures import describe
from stoker.backends.openvino.checkpoint import Checkpoint
from stoker.backends.openvino.devices import CPU, choose_device
from stoker.backends.openvino.graph import build_graph
from stoker.backends.openvino.launch import Blueprint, launch, weight_copies
from stoker.backends.openvino.paged_attention import PagedAttention
from stoker.backends.openvino.plain_attention import PlainAttention
from stoker.backends.openvino.weights import FORMAT_VERSION, Encoding, Weights
from stoker.backends.sizing import CacheSize, size_cache
from stoker.core.backend import Backend
from stoker.core.files import read_json
from stoker.core.models import LoadOptions


def load_safetensors(folder: Path, options: LoadOptions) -> Backend:
    architecture = describe(read_json(folder / "config.json"), options.context)
    device = choose_device(options.device)
    checkpoint = Checkpoint(folder)
    encoding = _encoding(checkpoint, device, options)
    # Full precision has no file to fall back on, so it holds float32 weights and their repacking.
    parameter_bytes = {"full": 8, "int8": weight_copies(architecture.width), "rotated": 1}[encoding]

    def size(token_bytes: int) -> CacheSize:
        return size_cache(
            options,
            model_context=architecture.context,
            weight_bytes=checkpoint.parameters * parameter_bytes,
            token_bytes=token_bytes,
        )

    size(token_bytes=1)  # Refuses weights that cannot fit, before any is read.
    weights = Weights(checkpoint, encoding, options.cache_dir)

    def paged() -> ov.Model:
        attention = PagedAttention(architecture)
        return build_graph(architecture, weights.tensors, weights.products(), attention)

    def plain() -> ov.Model:
        attention = PlainAttention(architecture)
        graph = build_graph(architecture, weights.tensors, weights.products(), attention)
        return ov.Model(graph.get_results(), attention.sinks, graph.get_parameters())

    identity = (FORMAT_VERSION, checkpoint.fingerprint, architecture, encoding)
    with weights.passing_through():
        return launch(Blueprint(paged, plain, size, architecture.width, identity), device, options)


def _encoding(checkpoint: Checkpoint, device: str, options: LoadOptions) -> Encoding:
    if (
        options.precision == "int8"
        and device == CPU
        and rotated.is_faster(checkpoint.shapes.values())
    ):
        return "rotated"
    return options.precision

"""From a folder of safetensors to a running back end."""

from pathlib import Path

import openvino as ov

from stoker.backends.openvino.architectures import describe
from stoker.backends.openvino.checkpoint import Checkpoint
from stoker.backends.openvino.graph import build_graph
from stoker.backends.openvino.paged import PagedBackend, cache_bytes_per_token
from stoker.backends.openvino.paged_attention import PagedAttention
from stoker.backends.openvino.properties import arithmetic, threading
from stoker.backends.openvino.weights import FORMAT_VERSION, Weights
from stoker.backends.sizing import DEFAULT_BATCH_TOKENS, CacheSize, size_cache
from stoker.core.backend import Backend, Chunk
from stoker.core.files import read_json
from stoker.core.models import LoadOptions


def load_safetensors(folder: Path, options: LoadOptions) -> Backend:
    architecture = describe(read_json(folder / "config.json"), options.context)
    checkpoint = Checkpoint(folder)
    weight_bytes = checkpoint.parameters * (1 if options.precision == "int8" else 8)

    def size(token_bytes: int) -> CacheSize:
        return size_cache(
            options,
            model_context=architecture.context,
            weight_bytes=weight_bytes,
            token_bytes=token_bytes,
        )

    size(token_bytes=1)  # Refuses weights that cannot fit, before any is read.
    weights = Weights(checkpoint, options)
    graph = build_graph(architecture, weights.tensors, PagedAttention(architecture))
    properties = arithmetic(options, width=architecture.width)
    compiled = ov.Core().compile_model(graph, "CPU", {**properties, **threading(options)})
    backend = PagedBackend(
        compiled,
        size(cache_bytes_per_token(compiled)),
        options.batch_tokens or DEFAULT_BATCH_TOKENS,
        repr((ov.get_version(), FORMAT_VERSION, checkpoint.fingerprint, architecture, properties)),
    )
    _repack_weights(backend)
    weights.release()
    return backend


def _repack_weights(backend: Backend) -> None:
    """OpenVINO does so during the first forward."""
    handle = backend.create()
    backend.forward([Chunk(handle, [0], rows=1)])
    backend.free(handle)

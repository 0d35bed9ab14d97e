"""From a GGUF file to a running back end."""

from dataclasses import replace
from pathlib import Path

import llama_cpp

from stoker.backends.llamacpp.budget import Budget
from stoker.backends.llamacpp.context import Kernels
from stoker.backends.llamacpp.devices import Placement, load_weights, place
from stoker.backends.llamacpp.footprint import measure
from stoker.backends.llamacpp.paged import LlamaPagedBackend
from stoker.backends.llamacpp.snapshots import SnapshotBackend
from stoker.backends.llamacpp.swapping import Layout
from stoker.backends.sizing import size_cache, vocabulary_bytes
from stoker.core.backend import MAX_DRAFT_TOKENS, Backend, Limits
from stoker.core.errors import UnsupportedModelError
from stoker.core.models import LoadOptions
from stoker.formats.files import fingerprint_files
from stoker.formats.gguf import Gguf, read_gguf
from stoker.formats.llamacpp import LlamaModel

STATE_VERSION = 1
BATCH_TOKENS = 512
_UNLIMITED_MODEL_CONTEXT = 2**20
_LONG_ROPE = "rope_factors_long.weight"


def load_gguf(path: Path, options: LoadOptions) -> Backend:
    file = read_gguf(path)
    placement = place(file, options.device)
    context = file.context or _UNLIMITED_MODEL_CONTEXT
    # Refuses weights that cannot fit, before any is read.
    size_cache(options, model_context=context, weight_bytes=file.size, token_bytes=0)
    model = load_weights(file, placement, options)
    _require_causal(file, model)
    batch_tokens = options.batch_tokens or BATCH_TOKENS
    kernels = Kernels(model, options.threads, batch_tokens, exact=options.precision == "full")
    footprint = measure(kernels)
    # Logits are computed in one buffer and copied to another.
    fixed_bytes = file.size + vocabulary_bytes(model.vocabulary_size, 2 * batch_tokens)
    plan = Budget(options, placement, context, fixed_bytes, footprint, _cell_bytes(kernels)).plan()
    layout, size = plan.layout, plan.size
    options.claim_memory(size.memory)
    if placement.gpus or _LONG_ROPE in file.tensors:
        # A GPU's memory may be gone later, and LongRoPE picks its frequencies by the cells' count.
        layout = replace(layout, first_cells=layout.max_cells)
        size = replace(size, max_growth=0)
    limits = Limits(
        context=size.context,
        vocabulary=model.vocabulary_size,
        capacity=size.capacity,
        max_handles=plan.sequences,
        batch_tokens=batch_tokens,
        memory=size.memory,
        max_growth=size.max_growth,
        token_bytes=size.token_bytes,
        # A sliding window is too large to copy in every step.
        max_draft_tokens=0 if footprint.window else MAX_DRAFT_TOKENS,
        needs_checkpoints=not footprint.paged,
    )
    backend = LlamaPagedBackend if footprint.paged else SnapshotBackend
    return backend(kernels, layout, limits, _fingerprint(file, placement, kernels, layout))


def _cell_bytes(kernels: Kernels) -> int:
    """A column of the mask and, without flash attention, of each head's scores."""
    heads = llama_cpp.llama_model_n_head(kernels.model.pointer) if kernels.exact else 0
    return 4 * kernels.batch_tokens * (1 + heads)


def _require_causal(file: Gguf, model: LlamaModel) -> None:
    if (
        llama_cpp.llama_model_has_encoder(model.pointer)
        or llama_cpp.llama_model_is_diffusion(model.pointer)
        or file.setting("attention.causal") is False
    ):
        raise UnsupportedModelError(
            f"{file.parts[0]} has the architecture {file.architecture!r}, which does not write "
            "text token by token from a prompt. Choose a causal language model."
        )


def _fingerprint(file: Gguf, placement: Placement, kernels: Kernels, layout: Layout) -> str:
    original = file.setting("rope.scaling.original_context_length") or 0
    identity = (
        "llama.cpp",
        STATE_VERSION,
        llama_cpp.__version__,
        fingerprint_files(file.parts),
        kernels.exact,
        sorted({gpu.family for gpu in placement.gpus}),
        _LONG_ROPE in file.tensors and layout.max_cells > original,
    )
    return repr(identity)

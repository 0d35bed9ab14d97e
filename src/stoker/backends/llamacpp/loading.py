"""From a GGUF file to a running back end."""

from dataclasses import dataclass, replace
from pathlib import Path

import llama_cpp

from stoker.backends.llamacpp.context import Kernels
from stoker.backends.llamacpp.devices import Placement, load_weights, place
from stoker.backends.llamacpp.footprint import Footprint, measure
from stoker.backends.llamacpp.paged import PAGE_TOKENS, PagedBackend
from stoker.backends.llamacpp.seating import Layout
from stoker.backends.llamacpp.snapshots import SnapshotBackend
from stoker.backends.sizing import CacheSize, size_cache
from stoker.core.backend import Backend, Limits
from stoker.core.errors import OutOfMemoryError, UnsupportedModelError, gibibytes
from stoker.core.files import fingerprint_files
from stoker.core.gguf import Gguf, read_gguf
from stoker.core.llamacpp import LlamaModel
from stoker.core.models import LoadOptions

STATE_VERSION = 1
BATCH_TOKENS = 512
_FIRST_CELLS = 4096
_PAGED_SLOTS, _PAGED_SEQUENCES = 64, 4096
_SNAPSHOT_SLOTS = 16
_SNAPSHOTS_SHARE = 0.25
"""Of the memory that the weights leave."""
_COPIES_PER_SLOT = 3
"""The slot itself, and two snapshots."""
_UNLIMITED_MODEL_CONTEXT = 2**20
_LONG_ROPE = "rope_factors_long.weight"


def load_gguf(path: Path, options: LoadOptions) -> Backend:
    file = read_gguf(path)
    placement = place(file, options.device)
    context = file.context or _UNLIMITED_MODEL_CONTEXT
    # Refuses weights that cannot fit, before any is read.
    size_cache(options, model_context=context, weight_bytes=file.size, token_bytes=1)
    model = load_weights(file, placement, options)
    _require_causal(file, model)
    batch_tokens = options.batch_tokens or BATCH_TOKENS
    kernels = Kernels(model, options.threads, batch_tokens, exact=options.precision == "full")
    footprint = measure(kernels)
    logits_bytes = batch_tokens * model.vocabulary_size * 4
    budget = _Budget(options, placement, context, file.size + logits_bytes, footprint)
    layout, size, sequences = budget.for_pages() if footprint.rewinds else budget.for_snapshots()
    if placement.gpus or _LONG_ROPE in file.tensors:
        # A GPU's memory may be gone later, and LongRoPE picks its frequencies by the cells' count.
        layout = replace(layout, first_cells=layout.most_cells)
    limits = Limits(
        context=size.context,
        vocabulary=model.vocabulary_size,
        capacity=size.capacity,
        sequences=sequences,
        batch_tokens=batch_tokens,
        memory=size.memory,
        rewinds=footprint.rewinds,
    )
    backend = PagedBackend if footprint.rewinds else SnapshotBackend
    return backend(kernels, layout, limits, _fingerprint(file, placement, kernels, layout))


@dataclass(frozen=True, slots=True)
class _Budget:
    """State that can leave the context counts twice: its cells stay behind, empty."""

    options: LoadOptions
    placement: Placement
    model_context: int
    fixed_bytes: int
    footprint: Footprint

    def for_pages(self) -> tuple[Layout, CacheSize, int]:
        """Where memory is short, context comes before the speed that stowing brings."""
        size = self._size(copies=1)
        stowing = size.memory + size.capacity * self.footprint.token_bytes
        if stows := stowing <= self.options.memory:
            self.options.claim_memory(stowing)
            size = replace(size, memory=stowing)
        size = replace(size, capacity=size.capacity + -size.capacity % PAGE_TOKENS)
        first = min(_FIRST_CELLS, size.capacity) if stows else size.capacity
        layout = Layout(_PAGED_SLOTS, first, size.capacity, stows)
        return layout, size, _PAGED_SEQUENCES if stows else _PAGED_SLOTS

    def for_snapshots(self) -> tuple[Layout, CacheSize, int]:
        each = self.footprint.sequence_bytes
        free = self.options.memory - self.fixed_bytes
        if self.placement.gpus:
            free = min(free, _COPIES_PER_SLOT * self.placement.cache_room())
        affordable = int(free * _SNAPSHOTS_SHARE) // max(_COPIES_PER_SLOT * each, 1)
        slots = max(min(affordable, _SNAPSHOT_SLOTS), 1)
        sequences = 2 * slots
        size = self._size(copies=2, seated_bytes=(slots + 1) * each, saved_bytes=sequences * each)
        if not self.footprint.token_bytes:
            size = replace(size, capacity=sequences * size.context)
        recurrent = not self.footprint.token_bytes
        cells = 0 if recurrent else size.capacity
        return Layout(slots, min(_FIRST_CELLS, cells), cells, stows=True), size, sequences

    def _size(self, *, copies: int, seated_bytes: int = 0, saved_bytes: int = 0) -> CacheSize:
        token_bytes = max(self.footprint.token_bytes, 1)
        size = size_cache(
            self.options,
            model_context=self.model_context,
            weight_bytes=self.fixed_bytes + seated_bytes + saved_bytes,
            token_bytes=copies * token_bytes,
        )
        if not self.placement.gpus:
            return size
        room = self.placement.cache_room() - seated_bytes
        capacity, needed = min(size.capacity, room // token_bytes), self.options.context
        if capacity < (needed := needed or min(size.context, BATCH_TOKENS)):
            raise OutOfMemoryError(
                f"{needed} tokens of context take {gibibytes(needed * token_bytes)}, and the GPU "
                f"has room for {gibibytes(max(room, 0))}. Lower --context, or put fewer layers "
                f"there, as in --device gpu@{self.placement.layers // 2}."
            )
        return replace(size, context=min(size.context, capacity), capacity=capacity)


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
        _LONG_ROPE in file.tensors and layout.most_cells > original,
    )
    return repr(identity)

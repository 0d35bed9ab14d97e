"""How memory is divided between llama.cpp's context and the state that is swapped out."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from stoker.backends.llamacpp.devices import Placement
from stoker.backends.llamacpp.footprint import Footprint
from stoker.backends.llamacpp.paged import PAGE_TOKENS
from stoker.backends.llamacpp.swapping import Layout
from stoker.backends.sizing import SHORTEST_USEFUL_CONTEXT, CacheSize, size_cache
from stoker.core.errors import ModelError, OutOfMemoryError, gibibytes
from stoker.core.models import LoadOptions

_FIRST_CELLS = 4096
_PAGED_SLOTS, _PAGED_SEQUENCES = 64, 4096
_CONTEXT_BEFORE_SPEED = 8192
"""A faster plan may shorten a context that nobody chose, but not to below this."""
_SNAPSHOT_SLOTS, _FEW_SLOTS = 16, 4
_SNAPSHOTS_SHARE = 0.25
"""Of the memory that the weights leave."""
_COPIES_PER_SLOT = 3
"""The slot itself, and two snapshots."""


@dataclass(frozen=True, slots=True)
class MemoryPlan:
    layout: Layout
    size: CacheSize
    sequences: int


@dataclass(frozen=True, slots=True)
class Budget:
    """State that can be swapped out counts twice, since the cells that it left stay allocated."""

    options: LoadOptions
    placement: Placement
    model_context: int
    fixed_bytes: int
    footprint: Footprint
    cell_bytes: int = 0
    """What a pass takes for each cell that it attends to, besides the cell itself."""

    def plan(self) -> MemoryPlan:
        """It does not claim the memory."""
        if self.footprint.paged:
            return self._if_long_enough(self._swapped_pages) or self._unswapped_pages()
        if self.footprint.window and self._snapshot_slots() < _FEW_SLOTS:
            by_token = replace(self, footprint=self.footprint.without_window())
            return self._if_long_enough(by_token._snapshots) or self._snapshots()
        return self._snapshots()

    def _if_long_enough(self, planner: Callable[[], MemoryPlan]) -> MemoryPlan | None:
        try:
            plan = planner()
        except ModelError:
            return None
        enough = self.options.context or min(self.model_context, _CONTEXT_BEFORE_SPEED)
        return plan if plan.size.context >= enough else None

    def _swapped_pages(self) -> MemoryPlan:
        size = self._size(copies=2)
        layout = Layout(_PAGED_SLOTS, min(_FIRST_CELLS, size.capacity), size.capacity, swaps=True)
        return MemoryPlan(layout, size, _PAGED_SEQUENCES)

    def _unswapped_pages(self) -> MemoryPlan:
        size = replace(self._size(copies=1), max_growth=0)  # Its context cannot be made anew.
        layout = Layout(_PAGED_SLOTS, size.capacity, size.capacity, swaps=False)
        return MemoryPlan(layout, size, _PAGED_SLOTS)

    def _snapshots(self) -> MemoryPlan:
        each, slots = self.footprint.sequence_bytes, self._snapshot_slots()
        sequences = 2 * slots
        size = self._size(copies=2, slot_bytes=(slots + 1) * each, saved_bytes=sequences * each)
        cells = size.capacity
        if not self.footprint.token_bytes:
            cells, size = 0, replace(size, capacity=sequences * size.context)
        return MemoryPlan(
            Layout(slots, min(_FIRST_CELLS, cells), cells, swaps=True), size, sequences
        )

    def _snapshot_slots(self) -> int:
        each = max(self.footprint.sequence_bytes, 1)
        budget = int((self.options.memory - self.fixed_bytes) * _SNAPSHOTS_SHARE)
        if (cache_bytes := self.options.kv_cache_bytes) is not None:
            # With no attention, all of it is for slots, but for the scratch slot.
            attends = self.footprint.token_bytes
            budget = int(cache_bytes * _SNAPSHOTS_SHARE) if attends else cache_bytes - each
        if self.placement.gpus:
            on_gpus = _COPIES_PER_SLOT * self.placement.cache_bytes()
            budget = min(budget, int(on_gpus * _SNAPSHOTS_SHARE))
        return max(min(budget // (_COPIES_PER_SLOT * each), _SNAPSHOT_SLOTS), 1)

    def _size(self, *, copies: int, slot_bytes: int = 0, saved_bytes: int = 0) -> CacheSize:
        state = self.footprint.token_bytes
        size = size_cache(
            replace(self.options, claim_memory=lambda _: None),
            model_context=self.model_context,
            weight_bytes=self.fixed_bytes,
            token_bytes=copies * state + self.cell_bytes if state else 0,
            state_bytes=slot_bytes + saved_bytes,
        )
        if self.placement.gpus and self.footprint.token_bytes:
            size = self._within_gpus(size, self.placement.cache_bytes() - slot_bytes)
        return replace(size, capacity=size.capacity + -size.capacity % PAGE_TOKENS)

    def _within_gpus(self, size: CacheSize, free_bytes: int) -> CacheSize:
        token_bytes = self.footprint.token_bytes
        capacity = min(size.capacity, free_bytes // token_bytes)
        needed = self.options.context or min(size.context, SHORTEST_USEFUL_CONTEXT)
        if capacity < needed:
            raise OutOfMemoryError(
                f"{needed} tokens of context take {gibibytes(needed * token_bytes)}, and the GPU "
                f"has {gibibytes(max(free_bytes, 0))} free. Lower --context, or put fewer layers "
                f"there, as in --device gpu@{self.placement.layers // 2}."
            )
        return replace(size, context=min(size.context, capacity), capacity=capacity)

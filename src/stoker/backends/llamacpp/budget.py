"""How memory is divided between llama.cpp's context and the state that is stowed beside it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from stoker.backends.llamacpp.devices import Placement
from stoker.backends.llamacpp.footprint import Footprint
from stoker.backends.llamacpp.paged import PAGE_TOKENS
from stoker.backends.llamacpp.seating import Layout
from stoker.backends.sizing import CacheSize, size_cache
from stoker.core.errors import OutOfMemoryError, gibibytes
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
_SHORTEST_USEFUL_CONTEXT = 512


@dataclass(frozen=True, slots=True)
class Plan:
    layout: Layout
    size: CacheSize
    sequences: int


@dataclass(frozen=True, slots=True)
class Budget:
    """State that can be stowed counts twice, since its cells stay behind."""

    options: LoadOptions
    placement: Placement
    model_context: int
    fixed_bytes: int
    footprint: Footprint

    def plan(self) -> Plan:
        """It does not claim the memory."""
        if self.footprint.rewinds:
            return self._if_long_enough(self._stowed_pages) or self._seated_pages()
        if self.footprint.window and self._snapshot_slots() < _FEW_SLOTS:
            by_token = replace(self, footprint=self.footprint.as_if_unforgetting())
            return self._if_long_enough(by_token._snapshots) or self._snapshots()
        return self._snapshots()

    def _if_long_enough(self, planner: Callable[[], Plan]) -> Plan | None:
        try:
            plan = planner()
        except OutOfMemoryError:
            return None
        enough = self.options.context or min(self.model_context, _CONTEXT_BEFORE_SPEED)
        return plan if plan.size.context >= enough else None

    def _stowed_pages(self) -> Plan:
        size = self._size(copies=2)
        layout = Layout(_PAGED_SLOTS, min(_FIRST_CELLS, size.capacity), size.capacity, stows=True)
        return Plan(layout, size, _PAGED_SEQUENCES)

    def _seated_pages(self) -> Plan:
        size = self._size(copies=1)
        layout = Layout(_PAGED_SLOTS, size.capacity, size.capacity, stows=False)
        return Plan(layout, size, _PAGED_SLOTS)

    def _snapshots(self) -> Plan:
        each, slots = self.footprint.sequence_bytes, self._snapshot_slots()
        sequences = 2 * slots
        size = self._size(copies=2, seated_bytes=(slots + 1) * each, saved_bytes=sequences * each)
        cells = size.capacity
        if not self.footprint.token_bytes:
            cells, size = 0, replace(size, capacity=sequences * size.context)
        return Plan(Layout(slots, min(_FIRST_CELLS, cells), cells, stows=True), size, sequences)

    def _snapshot_slots(self) -> int:
        free = self.options.memory - self.fixed_bytes
        if self.placement.gpus:
            free = min(free, _COPIES_PER_SLOT * self.placement.cache_room())
        slot_bytes = _COPIES_PER_SLOT * max(self.footprint.sequence_bytes, 1)
        return max(min(int(free * _SNAPSHOTS_SHARE) // slot_bytes, _SNAPSHOT_SLOTS), 1)

    def _size(self, *, copies: int, seated_bytes: int = 0, saved_bytes: int = 0) -> CacheSize:
        size = size_cache(
            replace(self.options, claim_memory=lambda _: None),
            model_context=self.model_context,
            weight_bytes=self.fixed_bytes + seated_bytes + saved_bytes,
            token_bytes=max(copies * self.footprint.token_bytes, 1),
        )
        if self.placement.gpus and self.footprint.token_bytes:
            size = self._within_gpus(size, self.placement.cache_room() - seated_bytes)
        return replace(size, capacity=size.capacity + -size.capacity % PAGE_TOKENS)

    def _within_gpus(self, size: CacheSize, room: int) -> CacheSize:
        token_bytes = self.footprint.token_bytes
        capacity = min(size.capacity, room // token_bytes)
        needed = self.options.context or min(size.context, _SHORTEST_USEFUL_CONTEXT)
        if capacity < needed:
            raise OutOfMemoryError(
                f"{needed} tokens of context take {gibibytes(needed * token_bytes)}, and the GPU "
                f"has room for {gibibytes(max(room, 0))}. Lower --context, or put fewer layers "
                f"there, as in --device gpu@{self.placement.layers // 2}."
            )
        return replace(size, context=min(size.context, capacity), capacity=capacity)

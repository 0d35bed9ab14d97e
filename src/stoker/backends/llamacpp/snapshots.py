"""Models with recurrent or sliding-window layers, whose state can only be copied whole.

Slots share nothing. llama.cpp reuses a cell behind the window only if one sequence holds it, so
shared cells would clog the window's small cache.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from stoker.backends.llamacpp.context import State
from stoker.backends.llamacpp.swapping import LlamaSequence, SwappingBackend
from stoker.backends.pages import one_segment
from stoker.backends.unpaged import UnpagedCapacity
from stoker.core.backend import Chunk, Handle, Segment


@dataclass(frozen=True, slots=True)
class _RecurrentState:
    """Only the recurrent layers. Attention needs no copy, since it can be cut."""

    length: int
    state: State


@dataclass(eq=False, slots=True)
class _Snapshotted(LlamaSequence):
    state: State | None = None
    """All of it as it stands. None if it is empty, or its slot has moved on."""
    before_drafts: _RecurrentState | None = None
    """From the start of its last chunk, if that had drafts."""


class SnapshotBackend(SwappingBackend[_Snapshotted], UnpagedCapacity):
    _sequences: dict[Handle, _Snapshotted]

    def create(self) -> Handle:
        return self._register(_Snapshotted())

    def resume_point(self, handle: Handle, position: int) -> int:
        sequence = self._sequences[handle]
        if position == sequence.length:
            return position
        kept = sequence.before_drafts
        return kept.length if kept and kept.length <= position else 0

    def fork(self, source: Handle, length: int) -> Handle:
        parent = self._sequences[source]
        self._save(parent)
        handle = self._register(replace(parent))
        self.truncate(handle, length)
        return handle

    def truncate(self, handle: Handle, length: int) -> None:
        sequence = self._sequences[handle]
        kept, sequence.before_drafts = sequence.before_drafts, None
        if length == sequence.length:
            return
        assert kept is not None, "not a resume point"
        assert length == kept.length, "not a resume point"
        if sequence not in self._slots:
            self._swap_in({sequence: 0})
        self._reload(self._slots[sequence], kept.state, partial=True)
        self._context.remove(self._slots[sequence], length)
        sequence.length, sequence.state = length, None

    def free(self, handle: Handle) -> None:
        if (slot := self._slots.pop(self._sequences.pop(handle), None)) is not None:
            self._context.remove(slot)

    def segments(self, handle: Handle, saved: int, end: int) -> list[Segment]:
        return one_segment(saved, end)

    def export(self, handle: Handle, segment: Segment) -> bytes:
        sequence = self._sequences[handle]
        assert segment == Segment(0, sequence.length), "not a segment"
        self._save(sequence)
        assert sequence.state is not None
        return sequence.state.tobytes()

    def restore(self, handle: Handle, segment: Segment, state: bytes) -> bool:
        sequence = self._sequences[handle]
        self._swap_in({sequence: segment.end})
        loaded = self._context.load(self._scratch, np.frombuffer(state, np.uint8))
        if not loaded or self._context.positions(self._scratch).stop != segment.end:
            self._context.remove(self._scratch)
            return False
        self._context.remove(self._slots[sequence])
        self._context.move(self._scratch, self._slots[sequence])
        self._extend(sequence, segment.end - sequence.length)
        return True

    def _cells(self, added: Mapping[_Snapshotted, int]) -> int:
        if not self._layout.max_cells:
            return 0
        return sum(sequence.length + count for sequence, count in added.items())

    def _save(self, sequence: _Snapshotted) -> None:
        if sequence.length and sequence.state is None:
            sequence.state = self._context.save(self._slots[sequence])

    def _load(self, sequence: _Snapshotted, slot: int) -> None:
        if sequence.state is not None:
            self._reload(slot, sequence.state)

    def _extend(self, sequence: _Snapshotted, count: int) -> None:
        sequence.length += count
        sequence.state = None

    def _prepare(self, work: Mapping[_Snapshotted, Chunk]) -> None:
        self._arrange(work)
        for sequence, chunk in work.items():
            sequence.before_drafts = None
            if chunk.draft_count and sequence.length:
                state = self._context.save(self._slots[sequence], partial=True)
                sequence.before_drafts = _RecurrentState(sequence.length, state)

    def _arrange(self, sequences: Collection[_Snapshotted]) -> None:
        """Recurrent layers take only consecutive slots in one go over the weights."""
        for slot, sequence in enumerate(sequences):
            if (current := self._slots[sequence]) == slot:
                continue
            self._context.move(slot, self._scratch)
            self._context.move(current, slot)
            self._context.move(self._scratch, current)
            swap = {slot: current, current: slot}
            self._slots = {each: swap.get(old, old) for each, old in self._slots.items()}

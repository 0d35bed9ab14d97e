"""Models with recurrent or sliding-window layers, whose state can only be copied whole.

Slots share nothing. llama.cpp reuses a cell behind the window only if one sequence holds it, so
shared cells would clog the window's small cache.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from stoker.backends.llamacpp.context import State
from stoker.backends.llamacpp.seating import Held, SeatingBackend
from stoker.core.backend import Handle


@dataclass(eq=False, slots=True)
class _Snapshotted(Held):
    state: State | None = None
    """All of it as it stands. None if it is empty, or its slot has moved on."""


class SnapshotBackend(SeatingBackend[_Snapshotted]):
    def create(self) -> Handle:
        return self._register(_Snapshotted())

    def fork(self, source: Handle, length: int) -> Handle:
        parent = self._sequences[source]
        assert length == parent.length, "this state cannot rewind"
        self._save(parent)
        return self._register(_Snapshotted(length, state=parent.state))

    def truncate(self, handle: Handle, length: int) -> None:
        assert length == self._sequences[handle].length, "this state cannot rewind"

    def free(self, handle: Handle) -> None:
        if (slot := self._slots.pop(self._sequences.pop(handle), None)) is not None:
            self._context.remove(slot)

    def free_tokens(self) -> int:
        return self.limits.capacity - sum(each.length for each in self._sequences.values())

    def cost(self, handle: Handle, count: int) -> int:
        return count

    def export(self, handle: Handle, start: int, end: int) -> bytes:
        sequence = self._sequences[handle]
        assert (start, end) == (0, sequence.length), "this state cannot rewind"
        self._save(sequence)
        assert sequence.state is not None
        return sequence.state.tobytes()

    def restore(self, handle: Handle, end: int, state: bytes) -> bool:
        sequence = self._sequences[handle]
        self._seat({sequence: end})
        loaded = self._context.load(self._scratch, np.frombuffer(state, np.uint8))
        if not loaded or self._context.positions(self._scratch).stop != end:
            self._context.remove(self._scratch)
            return False
        self._context.remove(self._slots[sequence])
        self._context.move(self._scratch, self._slots[sequence])
        self._extend(sequence, end - sequence.length)
        return True

    def _cells(self, growth: Mapping[_Snapshotted, int]) -> int:
        if not self._layout.most_cells:
            return 0
        return sum(sequence.length + count for sequence, count in growth.items())

    def _save(self, sequence: _Snapshotted) -> None:
        if sequence.length and sequence.state is None:
            sequence.state = self._context.save(self._slots[sequence])

    def _load(self, sequence: _Snapshotted, slot: int) -> None:
        if sequence.state is not None:
            self._reload(slot, sequence.state)

    def _extend(self, sequence: _Snapshotted, count: int) -> None:
        sequence.length += count
        sequence.state = None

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

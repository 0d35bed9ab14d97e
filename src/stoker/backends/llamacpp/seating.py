"""Keeps only the sequences at work in llama.cpp's context, and the others beside it.

Attention goes over every cell up to the last one in use, whoever owns it, so cached sequences that
stayed in the context would slow everybody down. And llama.cpp zeroes all cells when it makes them,
so the context starts small and is made anew when it fills.

Invariants:
- A seated sequence has a slot that holds all its tokens. Any other can be seated from saved state.
- The last slot is for scratch, and is empty between calls.
- Where a sequence is changes speed, and nothing else.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from stoker.backends.llamacpp.context import Context, Kernels, Run, State
from stoker.core.backend import Chunk, Handle, Limits, Logits
from stoker.core.errors import ModelError
from stoker.formats.llamacpp import take_error

_PATIENCE_STEPS = 64
"""A reply runs in every step, so one that misses a step has ended. A prompt may wait its turn."""
_TOLERATED_GAP_CELLS = 512


@dataclass(frozen=True, slots=True)
class Layout:
    slots: int
    """How many sequences can be seated at once."""
    first_cells: int
    most_cells: int
    """Zero for a model with no attention."""
    stows: bool
    """Whether there is memory for state beside the context. If not, every handle gets a slot."""


@dataclass(eq=False, slots=True)
class Held:
    length: int = 0
    idle_at: int = 0
    """The step from which it need not stay seated."""


_Held = TypeVar("_Held", bound=Held)


class SeatingBackend(ABC, Generic[_Held]):
    def __init__(self, kernels: Kernels, layout: Layout, limits: Limits, fingerprint: str) -> None:
        self.limits = limits
        self.fingerprint = fingerprint
        self._kernels = kernels
        self._layout = layout
        self._scratch = layout.slots
        self._context = Context(kernels, layout.first_cells, layout.slots + 1)
        self._sequences: dict[Handle, _Held] = {}
        self._slots: dict[_Held, int] = {}
        self._handles = itertools.count()
        self._step = 0
        self._reach = 0  # The most cells in use since they were last packed.

    def forward(self, chunks: Sequence[Chunk]) -> Logits:
        self._step += 1
        size = self._layout.slots
        if len(chunks) <= size:
            return self._forward(chunks)
        groups = (chunks[start : start + size] for start in range(0, len(chunks), size))
        return np.concatenate([self._forward(group).copy() for group in groups])

    @abstractmethod
    def _cells(self, growth: Mapping[_Held, int]) -> int:
        """At most how many these would take if they were seated, with so many tokens more."""

    @abstractmethod
    def _save(self, sequence: _Held) -> None:
        """Copies out whatever would be lost with its slot."""

    @abstractmethod
    def _load(self, sequence: _Held, slot: int) -> None: ...

    @abstractmethod
    def _extend(self, sequence: _Held, count: int) -> None:
        """Accounts for tokens that its slot has gained."""

    def _arrange(self, sequences: Collection[_Held]) -> None:
        """The last chance to renumber the slots of a pass."""

    def _register(self, sequence: _Held) -> Handle:
        handle = Handle(next(self._handles))
        self._sequences[handle] = sequence
        return handle

    def _forward(self, chunks: Sequence[Chunk]) -> Logits:
        work = {self._sequences[chunk.handle]: chunk for chunk in chunks}
        self._seat({sequence: len(chunk.tokens) for sequence, chunk in work.items()})
        self._arrange(work)
        rows = self._context.run(
            Run(self._slots[sequence], sequence.length, chunk.tokens, chunk.logit_count)
            for sequence, chunk in work.items()
        )
        for sequence, chunk in work.items():
            self._extend(sequence, len(chunk.tokens))
            sequence.idle_at = self._step + (1 if chunk.logit_count else _PATIENCE_STEPS)
        return self._context.logits(rows)

    def _seat(self, growth: Mapping[_Held, int]) -> None:
        """Gives each a slot, and leaves cells free for so many tokens more."""
        if self._layout.stows:
            for sequence in [each for each in self._slots if each not in growth]:
                if sequence.idle_at <= self._step:
                    self._unseat(sequence)
            self._make_cells(growth)
        for sequence in growth:
            if sequence not in self._slots:
                slot = self._vacant_slot(sparing=growth)
                self._load(sequence, slot)
                self._occupy(sequence, slot)

    def _make_cells(self, growth: Mapping[_Held, int]) -> None:
        needed = self._cells(dict.fromkeys(self._slots, 0) | dict(growth))
        crowded = needed > self._context.cells
        if crowded or not self._slots or self._reach > 2 * needed + _TOLERATED_GAP_CELLS:
            for sequence in list(self._slots):
                self._unseat(sequence)
            self._context.clear()
            self._reach = 0
        if crowded and self._context.cells < self._layout.most_cells:
            self._context.close()
            cells = min(2 * needed, self._layout.most_cells)
            self._context = Context(self._kernels, cells, self._layout.slots + 1)
        self._reach = max(self._reach, needed)

    def _vacant_slot(self, sparing: Collection[_Held]) -> int:
        if len(self._slots) == self._layout.slots:
            others = (each for each in self._slots if each not in sparing)
            self._unseat(min(others, key=lambda each: each.idle_at))
        return min(set(range(self._layout.slots)) - set(self._slots.values()))

    def _occupy(self, sequence: _Held, slot: int) -> None:
        self._slots[sequence] = slot
        sequence.idle_at = self._step + _PATIENCE_STEPS

    def _unseat(self, sequence: _Held) -> None:
        self._save(sequence)
        self._context.remove(self._slots.pop(sequence))

    def _reload(self, slot: int, state: State) -> None:
        """State that this process saved itself."""
        if not self._context.load(slot, state):
            raise ModelError(f"llama.cpp refused a sequence's own state: {take_error()}.")

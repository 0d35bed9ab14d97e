"""Keeps only running sequences in llama.cpp's context, and swaps the others out.

Attention goes over every cell up to the last one in use, whoever owns it, so cached sequences that
stayed in the context would slow everybody down. And llama.cpp zeroes all cells when it makes them,
so the context starts small and is made anew when it fills, or when the KV cache shrinks.

Invariants:
- A sequence's slot holds all its tokens. One with no slot can be swapped in from saved state.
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
from stoker.core.memory import release_free_memory
from stoker.formats.llamacpp import take_error

_PREFILL_IDLE_STEPS = 64
"""A decode runs in every step, so one that misses a step has ended. A prefill may have to wait."""
_TOLERATED_GAP_CELLS = 512


@dataclass(frozen=True, slots=True)
class Layout:
    slots: int
    """How many sequences can be in the context at once."""
    first_cells: int
    max_cells: int
    """Before any growth. Zero for a model with no attention."""
    swaps: bool
    """Whether there is memory for swapped-out state. If not, every handle gets a slot."""


@dataclass(eq=False, slots=True)
class LlamaSequence:
    length: int = 0
    idle_at: int = 0
    """The step from which it may be swapped out."""


_Kind = TypeVar("_Kind", bound=LlamaSequence)


class SwappingBackend(ABC, Generic[_Kind]):
    def __init__(self, kernels: Kernels, layout: Layout, limits: Limits, fingerprint: str) -> None:
        self.limits = limits
        self.fingerprint = fingerprint
        self._kernels = kernels
        self._layout = layout
        self._scratch = layout.slots
        self._growth = 0
        self._open(layout.first_cells)
        self._sequences: dict[Handle, _Kind] = {}
        self._slots: dict[_Kind, int] = {}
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

    def resize(self, growth: int) -> None:
        self._growth = growth
        if self._opened_cells > self._layout.max_cells + growth:
            self._swap_out_all()
            self._context.close()
            self._open(self._layout.first_cells)
        release_free_memory()

    @abstractmethod
    def _cells(self, added: Mapping[_Kind, int]) -> int:
        """At most how many these would take in the context, with so many tokens more."""

    @abstractmethod
    def _save(self, sequence: _Kind) -> None:
        """Copies out whatever would be lost with its slot."""

    @abstractmethod
    def _load(self, sequence: _Kind, slot: int) -> None: ...

    @abstractmethod
    def _extend(self, sequence: _Kind, count: int) -> None:
        """Accounts for tokens that its slot has gained."""

    def _prepare(self, work: Mapping[_Kind, Chunk]) -> None:
        """Called just before a pass, when each of its sequences has a slot."""

    def _open(self, cells: int) -> None:
        self._context = Context(self._kernels, cells, self._layout.slots + 1)
        self._opened_cells = cells  # llama.cpp may have rounded them up.

    def _register(self, sequence: _Kind) -> Handle:
        handle = Handle(next(self._handles))
        self._sequences[handle] = sequence
        return handle

    def _forward(self, chunks: Sequence[Chunk]) -> Logits:
        work = {self._sequences[chunk.handle]: chunk for chunk in chunks}
        self._swap_in({sequence: len(chunk.tokens) for sequence, chunk in work.items()})
        self._prepare(work)
        rows = self._context.run(
            Run(self._slots[sequence], sequence.length, chunk.tokens, chunk.logit_count)
            for sequence, chunk in work.items()
        )
        for sequence, chunk in work.items():
            self._extend(sequence, len(chunk.tokens))
            sequence.idle_at = self._step + (1 if chunk.logit_count else _PREFILL_IDLE_STEPS)
        return self._context.logits(rows)

    def _swap_in(self, added: Mapping[_Kind, int]) -> None:
        """Gives each a slot, and leaves cells free for so many tokens more."""
        if self._layout.swaps:
            for sequence in [each for each in self._slots if each not in added]:
                if sequence.idle_at <= self._step:
                    self._swap_out(sequence)
            self._make_cells(added)
        for sequence in added:
            if sequence not in self._slots:
                slot = self._vacant_slot(sparing=added)
                self._load(sequence, slot)
                self._occupy(sequence, slot)

    def _make_cells(self, added: Mapping[_Kind, int]) -> None:
        needed = self._cells(dict.fromkeys(self._slots, 0) | dict(added))
        full = needed > self._context.cells
        if full or not self._slots or self._reach > 2 * needed + _TOLERATED_GAP_CELLS:
            self._swap_out_all()
        max_cells = self._layout.max_cells + self._growth
        if full and self._context.cells < max_cells:
            self._context.close()
            release_free_memory()
            self._open(min(2 * needed, max_cells))
        self._reach = max(self._reach, needed)

    def _vacant_slot(self, sparing: Collection[_Kind]) -> int:
        if len(self._slots) == self._layout.slots:
            others = (each for each in self._slots if each not in sparing)
            self._swap_out(min(others, key=lambda each: each.idle_at))
        return min(set(range(self._layout.slots)) - set(self._slots.values()))

    def _occupy(self, sequence: _Kind, slot: int) -> None:
        self._slots[sequence] = slot
        sequence.idle_at = self._step + _PREFILL_IDLE_STEPS

    def _swap_out(self, sequence: _Kind) -> None:
        self._save(sequence)
        self._context.remove(self._slots.pop(sequence))

    def _swap_out_all(self) -> None:
        for sequence in list(self._slots):
            self._swap_out(sequence)
        self._context.clear()
        self._reach = 0

    def _reload(self, slot: int, state: State, *, partial: bool = False) -> None:
        """State that this process saved itself."""
        if not self._context.load(slot, state, partial=partial):
            raise ModelError(f"llama.cpp refused a sequence's own state: {take_error()}.")

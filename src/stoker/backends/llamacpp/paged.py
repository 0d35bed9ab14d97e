"""Models whose every layer keeps every token, so that any prefix can be shared, cut or saved.

Invariants:
- A page is full or has one user, and sequences that share a page share all before it.
- A page has saved state exactly when no sequence in a slot holds it.
- The saved state of a sequence's last page may go on beyond that sequence's end.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from stoker.backends.llamacpp.context import Kernels, State
from stoker.backends.llamacpp.swapping import Layout, LlamaSequence, SwappingBackend
from stoker.backends.pages import paged_tokens_required, whole_blocks
from stoker.core.backend import BLOCK_TOKENS, Handle, Limits, Reservation, Segment

PAGE_TOKENS = BLOCK_TOKENS


@dataclass(eq=False, slots=True)
class _Page:
    state: State | None = None
    users: int = 1


@dataclass(eq=False, slots=True)
class _Paged(LlamaSequence):
    pages: list[_Page] = field(default_factory=list)


class LlamaPagedBackend(SwappingBackend[_Paged]):
    def __init__(self, kernels: Kernels, layout: Layout, limits: Limits, fingerprint: str) -> None:
        super().__init__(kernels, layout, limits, fingerprint)
        self._pages = 0

    def create(self) -> Handle:
        return self._register(_Paged())

    def resume_point(self, handle: Handle, position: int) -> int:
        return position

    def fork(self, source: Handle, length: int) -> Handle:
        parent = self._sequences[source]
        shared = parent.pages[: length // PAGE_TOKENS]
        for page in shared:
            page.users += 1
        slot = self._vacant_slot(sparing=[parent]) if parent in self._slots else None
        child = _Paged(length, pages=shared + self._own_ending(parent, length))
        if slot is not None:
            self._context.share(self._slots[parent], slot, 0, length)
            self._occupy(child, slot)
        return self._register(child)

    def truncate(self, handle: Handle, length: int) -> None:
        sequence, kept = self._sequences[handle], length // PAGE_TOKENS
        ending = self._own_ending(sequence, length)
        for page in sequence.pages[kept:]:
            page.users -= 1
            self._pages -= not page.users
        if sequence in self._slots:
            self._save(sequence, first=kept)
            self._context.remove(self._slots[sequence], length)
        sequence.pages[kept:], sequence.length = ending, length

    def free(self, handle: Handle) -> None:
        self.truncate(handle, 0)
        self._slots.pop(self._sequences.pop(handle), None)

    def free_tokens(self) -> int:
        return self.limits.capacity + self._growth - self._pages * PAGE_TOKENS

    def tokens_to_append(self, handle: Handle, count: int) -> int:
        return _new_pages(self._sequences[handle], count) * PAGE_TOKENS

    def tokens_required(self, reservations: Iterable[Reservation]) -> int:
        return paged_tokens_required(
            reservations, PAGE_TOKENS, lambda each: self._sequences[each].pages
        )

    def segments(self, handle: Handle, saved: int, end: int) -> list[Segment]:
        return whole_blocks(saved, end)

    def export(self, handle: Handle, segment: Segment) -> bytes:
        sequence = self._sequences[handle]
        indices = range(segment.start // PAGE_TOKENS, segment.end // PAGE_TOKENS)
        return b"".join(self._state_of(sequence, index).data for index in indices)

    def restore(self, handle: Handle, segment: Segment, state: bytes) -> bool:
        sequence = self._sequences[handle]
        start = sequence.length
        self._swap_in({sequence: segment.end - start})
        for page in np.array_split(
            np.frombuffer(state, np.uint8), (segment.end - start) // PAGE_TOKENS
        ):
            expected = range(sequence.length, sequence.length + PAGE_TOKENS)
            loaded = self._context.load(self._scratch, page)
            if not loaded or self._context.positions(self._scratch) != expected:
                self._context.remove(self._scratch)
                self.truncate(handle, start)
                return False
            self._context.move(self._scratch, self._slots[sequence])
            self._extend(sequence, PAGE_TOKENS)
        return True

    def _cells(self, added: Mapping[_Paged, int]) -> int:
        held = set().union(*(sequence.pages for sequence in added))
        return PAGE_TOKENS * (len(held) + sum(map(_new_pages, added, added.values())))

    def _save(self, sequence: _Paged, first: int = 0) -> None:
        if any(page.users for page in sequence.pages[first:]):
            _, safe = self._closest_in_slot(sequence)
            for index in range(max(first, safe), len(sequence.pages)):
                if sequence.pages[index].users:
                    sequence.pages[index].state = self._read(self._slots[sequence], index)

    def _load(self, sequence: _Paged, slot: int) -> None:
        source, shared = self._closest_in_slot(sequence)
        if shared:
            self._context.share(source, slot, 0, shared * PAGE_TOKENS)
        for page in sequence.pages[shared:]:
            assert page.state is not None
            self._reload(self._scratch, page.state)
            self._context.move(self._scratch, slot)
            page.state = None
        self._context.remove(slot, sequence.length)

    def _extend(self, sequence: _Paged, count: int) -> None:
        pages = _new_pages(sequence, count)
        sequence.pages += [_Page() for _ in range(pages)]
        sequence.length += count
        self._pages += pages

    def _own_ending(self, sequence: _Paged, length: int) -> list[_Page]:
        """A private copy of the page in which a prefix ends, unless it ends between two."""
        if not length % PAGE_TOKENS:
            return []
        self._pages += 1
        if sequence in self._slots:
            return [_Page()]
        return [_Page(self._state_of(sequence, length // PAGE_TOKENS))]

    def _state_of(self, sequence: _Paged, index: int) -> State:
        if (state := sequence.pages[index].state) is not None:
            return state
        slot = self._slots.get(sequence)
        return self._read(self._closest_in_slot(sequence)[0] if slot is None else slot, index)

    def _read(self, slot: int, index: int) -> State:
        self._context.share(slot, self._scratch, index * PAGE_TOKENS, (index + 1) * PAGE_TOKENS)
        state = self._context.save(self._scratch)
        self._context.remove(self._scratch)
        return state

    def _closest_in_slot(self, sequence: _Paged) -> tuple[int, int]:
        """The slot of the other sequence that shares most pages with it, and how many."""
        shares = (
            (slot, sum(a is b for a, b in zip(sequence.pages, other.pages, strict=False)))
            for other, slot in self._slots.items()
            if other is not sequence
        )
        return max(shares, key=lambda share: share[1], default=(self._scratch, 0))


def _new_pages(sequence: _Paged, count: int) -> int:
    return -(-(sequence.length + count) // PAGE_TOKENS) - len(sequence.pages)

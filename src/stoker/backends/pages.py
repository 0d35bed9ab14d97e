"""Which pages of the KV cache belong to which sequence.

Invariants:
- A sequence of n tokens holds exactly ceil(n / page_tokens) pages.
- A page's count is the number of sequences that hold it, and it is free when that is zero.
- A shared page is never written: `extend` first swaps it for a copy.
- The lowest free page goes out first, so memory is committed only as far as it is ever needed.
"""

import heapq
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from stoker.core.backend import BLOCK_TOKENS, Handle, Reservation, floor_to_block


@dataclass(slots=True)
class Span:
    length: int = 0
    pages: list[int] = field(default_factory=list)


class PageTable:
    def __init__(self, pages: int, page_tokens: int, copy: Callable[[int, int], None]) -> None:
        self._page_tokens = page_tokens
        self._copy = copy
        self._free = list(range(pages))
        self._holders = [0] * pages
        self._base_pages = pages
        self._spans: dict[Handle, Span] = {}
        self._handles = map(Handle, itertools.count())

    def __getitem__(self, handle: Handle) -> Span:
        return self._spans[handle]

    def create(self) -> Handle:
        handle = next(self._handles)
        self._spans[handle] = Span()
        return handle

    def resume_point(self, handle: Handle, position: int) -> int:
        return position

    def fork(self, source: Handle, length: int) -> Handle:
        handle = next(self._handles)
        pages = self[source].pages[: self._pages_for(length)]
        for page in pages:
            self._holders[page] += 1
        self._spans[handle] = Span(length, pages)
        return handle

    def extend(self, handle: Handle, count: int) -> None:
        span = self[handle]
        if self._ends_in_shared_page(span):
            shared, span.pages[-1] = span.pages[-1], self._take()
            self._copy(shared, span.pages[-1])
            self._holders[shared] -= 1
        span.length += count
        span.pages += [self._take() for _ in range(self._pages_for(span.length) - len(span.pages))]

    def truncate(self, handle: Handle, length: int) -> None:
        span = self[handle]
        span.length = length
        while len(span.pages) > self._pages_for(length):
            page = span.pages.pop()
            self._holders[page] -= 1
            if not self._holders[page]:
                heapq.heappush(self._free, page)

    def free(self, handle: Handle) -> None:
        self.truncate(handle, 0)
        del self._spans[handle]

    def free_tokens(self) -> int:
        return len(self._free) * self._page_tokens

    def tokens_to_append(self, handle: Handle, count: int) -> int:
        span = self[handle]
        added = self._pages_for(span.length + count) - len(span.pages)
        return (added + self._ends_in_shared_page(span)) * self._page_tokens

    def tokens_required(self, reservations: Iterable[Reservation]) -> int:
        return paged_tokens_required(
            reservations, self._page_tokens, lambda handle: self[handle].pages
        )

    def resize(self, growth: int) -> None:
        """Pages beyond the new end move to free ones before it."""
        pages = self._base_pages + growth // self._page_tokens
        self._holders += [0] * (pages - len(self._holders))
        self._free = [page for page in range(pages) if not self._holders[page]]
        moves = {}
        for page in range(pages, len(self._holders)):
            if self._holders[page]:
                moves[page] = target = self._take()
                self._holders[target] = self._holders[page]
                self._copy(page, target)
        for span in self._spans.values() if moves else ():
            span.pages = [moves.get(page, page) for page in span.pages]
        del self._holders[pages:]

    def segments(self, handle: Handle, saved: int) -> list[range]:
        return whole_blocks(saved, self[handle].length)

    def _ends_in_shared_page(self, span: Span) -> bool:
        return span.length % self._page_tokens != 0 and self._holders[span.pages[-1]] > 1

    def _pages_for(self, tokens: int) -> int:
        return -(-tokens // self._page_tokens)

    def _take(self) -> int:
        page = heapq.heappop(self._free)
        self._holders[page] = 1
        return page


def paged_tokens_required(
    reservations: Iterable[Reservation],
    page_tokens: int,
    pages_of: Callable[[Handle], Sequence[Hashable]],
) -> int:
    """A whole page counts once, however many sequences share it."""
    shared: set[Hashable] = set()
    own = 0
    for each in reservations:
        whole = 0 if each.source is None else each.shared // page_tokens
        if each.source is not None:
            shared.update(pages_of(each.source)[:whole])
        own += -(-each.length // page_tokens) - whole
    return (len(shared) + own) * page_tokens


def whole_blocks(start: int, end: int) -> list[range]:
    ends = range(floor_to_block(start) + BLOCK_TOKENS, end + 1, BLOCK_TOKENS)
    return [range(end - BLOCK_TOKENS, end) for end in ends]


def one_segment(saved: int, length: int) -> list[range]:
    """The segments of state that cannot be cut."""
    return [range(length)] if saved < length else []

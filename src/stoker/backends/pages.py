"""Which pages of the KV cache belong to which sequence.

Invariants:
- A sequence of n tokens lists exactly ceil(n / page_tokens) pages, and holds those from `first` on.
- A page's count is the number of sequences that hold it, and it is free when that is zero.
- A shared page is never written: `extend` first swaps it for a copy.
- The lowest free page goes out first, so memory is committed only as far as it is ever needed.
"""

import heapq
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from stoker.core.backend import BLOCK_TOKENS, Handle, Reservation, Segment, floor_to_block


@dataclass(slots=True)
class Span:
    length: int = 0
    pages: list[int] = field(default_factory=list)
    first: int = 0
    """The pages before this one were let go, and are listed as page 0."""


class PageTable:
    """It has no capacity of its own. Tables that get the same calls give out the same handles."""

    def __init__(self, page_tokens: int, copy: Callable[[int, int], None]) -> None:
        self.page_tokens = page_tokens
        self._copy = copy
        self._free: list[int] = []
        self._holders: list[int] = []
        self._spans: dict[Handle, Span] = {}
        self._handles = map(Handle, itertools.count())

    def __getitem__(self, handle: Handle) -> Span:
        return self._spans[handle]

    @property
    def committed(self) -> int:
        """No page from this one on has been used since `compact`."""
        return len(self._holders)

    @property
    def used(self) -> int:
        return len(self._holders) - len(self._free)

    def create(self) -> Handle:
        handle = next(self._handles)
        self._spans[handle] = Span()
        return handle

    def fork(self, source: Handle, length: int) -> Handle:
        handle, first = next(self._handles), self[source].first
        pages = self[source].pages[: self.pages_for(length)]
        for page in pages[first:]:
            self._holders[page] += 1
        self._spans[handle] = Span(length, pages, min(first, len(pages)))
        return handle

    def extend(self, handle: Handle, count: int) -> None:
        span = self[handle]
        if self._ends_in_shared_page(span):
            self.unshare(handle)
        span.length += count
        span.pages += [self._take() for _ in range(self.pages_for(span.length) - len(span.pages))]

    def unshare(self, handle: Handle) -> None:
        """Makes the sequence's last page its own."""
        pages = self[handle].pages
        if self._holders[shared := pages[-1]] > 1:
            pages[-1] = self._take()
            self._copy(shared, pages[-1])
            self._holders[shared] -= 1

    def truncate(self, handle: Handle, length: int) -> None:
        span, count = self[handle], self.pages_for(length)
        self._release(span.pages[max(count, span.first) :])
        del span.pages[count:]
        span.length, span.first = length, min(span.first, count)

    def forget(self, handle: Handle, first: int) -> None:
        """Lets go of the pages before this one."""
        span = self[handle]
        if first > span.first:
            self._release(span.pages[span.first : first])
            span.pages[span.first : first] = [0] * (first - span.first)
            span.first = first

    def renew(self, handle: Handle, length: int, first: int) -> None:
        """Gives it this length, with unwritten pages from `first` on in place of its own."""
        self.truncate(handle, 0)
        new = [self._take() for _ in range(first, self.pages_for(length))]
        self._spans[handle] = Span(length, [0] * first + new, first)

    def free(self, handle: Handle) -> None:
        self.truncate(handle, 0)
        del self._spans[handle]

    def pages_to_append(self, handle: Handle, count: int) -> int:
        span = self[handle]
        added = self.pages_for(span.length + count) - len(span.pages)
        return added + self._ends_in_shared_page(span)

    def pages_required(self, reservations: Iterable[Reservation]) -> int:
        tokens = paged_tokens_required(reservations, self.page_tokens, lambda at: self[at].pages)
        return tokens // self.page_tokens

    def compact(self) -> None:
        """The highest pages move to the free ones, until none of those is left among them."""
        used, moves = self.used, {}
        for page in range(used, self.committed):
            if self._holders[page]:
                moves[page] = target = self._take()
                self._holders[target] = self._holders[page]
                self._copy(page, target)
        for span in self._spans.values() if moves else ():
            span.pages[span.first :] = [moves.get(page, page) for page in span.pages[span.first :]]
        del self._holders[used:]
        self._free.clear()

    def pages_for(self, tokens: int) -> int:
        return -(-tokens // self.page_tokens)

    def _ends_in_shared_page(self, span: Span) -> bool:
        is_open = span.length % self.page_tokens != 0 and span.first < len(span.pages)
        return is_open and self._holders[span.pages[-1]] > 1

    def _take(self) -> int:
        if not self._free:
            self._holders.append(1)
            return len(self._holders) - 1
        page = heapq.heappop(self._free)
        self._holders[page] = 1
        return page

    def _release(self, pages: list[int]) -> None:
        for page in pages:
            self._holders[page] -= 1
            if not self._holders[page]:
                heapq.heappush(self._free, page)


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


def whole_blocks(saved: int, end: int, *, partial: bool = False) -> list[Segment]:
    ends = range(floor_to_block(saved) + BLOCK_TOKENS, end + 1, BLOCK_TOKENS)
    return [Segment(end - BLOCK_TOKENS, end, partial) for end in ends]


def one_segment(saved: int, end: int) -> list[Segment]:
    """The segments of state that cannot be cut."""
    return [Segment(0, end)] if saved < end else []

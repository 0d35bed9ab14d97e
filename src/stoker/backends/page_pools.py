"""Pages with their memory: of full attention, of sliding windows, or of recurrent state."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stoker.backends.pages import PageTable
from stoker.core.backend import MAX_DRAFT_TOKENS, Handle, Reservation
from stoker.core.memory import discard

_ENDLESS = 2**31


class PagePool(PageTable):
    """A sequence keeps all its pages. One is a row of each array, committed only once written."""

    keeps_all = True

    def __init__(self, arrays: Sequence[NDArray[np.uint8]], page_tokens: int, cost: int) -> None:
        """`cost` is what a page takes of the cache's capacity, in tokens."""
        self.arrays = [array.reshape(len(array), -1) for array in arrays]
        self.cost = cost
        super().__init__(page_tokens, partial(_copy_page, self.arrays))

    @property
    def page_bytes(self) -> int:
        return sum(array.shape[1] for array in self.arrays)

    def first_needed(self, position: int) -> int:
        """The first page that a sequence must hold to go on from here."""
        return 0

    def can_resume(self, handle: Handle, position: int) -> bool:
        return self[handle].first <= self.first_needed(position)

    def pages_to_append(self, handle: Handle, count: int) -> int:
        """With those that a sequence lacks while it is being restored."""
        span = self[handle]
        lacking = max(span.first - self.first_needed(span.length), 0)
        return super().pages_to_append(handle, count) + lacking

    def compact(self) -> None:
        super().compact()
        for array in self.arrays:
            discard(array[self.committed :])


class WindowPool(PagePool):
    """A sequence keeps only the pages that its next token can see."""

    keeps_all = False

    def __init__(
        self,
        arrays: Sequence[NDArray[np.uint8]],
        page_tokens: int,
        cost: int,
        window: int,
        batch_tokens: int,
    ) -> None:
        super().__init__(arrays, page_tokens, cost)
        self._window = window
        self._most = most_window_pages(window, batch_tokens, page_tokens)

    def first_needed(self, position: int) -> int:
        return max(position + 1 - self._window, 0) // self.page_tokens

    def pages_required(self, reservations: Iterable[Reservation]) -> int:
        """Windows soon slide apart, so none is taken to be shared."""
        return sum(min(self.pages_for(each.length), self._most) for each in reservations)


class StatePool(PagePool):
    """A sequence's recurrent state is one page that never fills, so a fork copies it on writing."""

    keeps_all = False

    def __init__(self, states: NDArray[np.uint8], cost: int) -> None:
        super().__init__([states], _ENDLESS, cost)
        self.drafts: dict[Handle, range] = {}
        """Where the drafts at a sequence's end are kept, if its state is still from before them."""

    def extend(self, handle: Handle, count: int) -> None:
        is_new = not self[handle].length
        super().extend(handle, count)
        if is_new:
            self.arrays[0][self[handle].pages[0]] = 0

    def can_resume(self, handle: Handle, position: int) -> bool:
        span = self[handle]
        return not span.first and position >= span.length - len(self.drafts.get(handle, ()))

    def pages_required(self, reservations: Iterable[Reservation]) -> int:
        """Until the last of those that share a state has written, room is kept for a copy each."""
        sources = [
            self[each.source].pages if each.shared and each.source is not None else []
            for each in reservations
        ]
        shared = Counter(page for pages in sources for page in pages)
        return len(sources) + sum(count > 1 for count in shared.values())


def most_window_pages(window: int, batch_tokens: int, page_tokens: int) -> int:
    """That a sequence holds at once: those of a chunk, and of what its first token sees."""
    return (window + batch_tokens + MAX_DRAFT_TOKENS) // page_tokens + 2


def _copy_page(arrays: Sequence[NDArray[np.uint8]], source: int, target: int) -> None:
    for array in arrays:
        array[target] = array[source]

"""A page table together with the memory of its pages."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stoker.backends.pages import PageTable
from stoker.core.backend import Handle, Limits
from stoker.core.memory import discard


class PagedKvCache(PageTable):
    """A page is one row of each array.

    The arrays have rows for `limits.max_growth` too, which the system commits only once written.
    """

    def __init__(
        self, arrays: Sequence[NDArray[np.uint8]], page_tokens: int, limits: Limits
    ) -> None:
        self.limits = limits
        self._arrays = [array.reshape(len(array), -1) for array in arrays]
        copy = partial(_copy_page, self._arrays)
        super().__init__(limits.capacity // page_tokens, page_tokens, copy)

    def resize(self, growth: int) -> None:
        super().resize(growth)
        for array in self._arrays:
            discard(array[(self.limits.capacity + growth) // self._page_tokens :])

    def export(self, handle: Handle, start: int, end: int) -> bytes:
        pages = self[handle].pages[start // self._page_tokens : end // self._page_tokens]
        return b"".join(array[page].data for page in pages for array in self._arrays)

    def restore(self, handle: Handle, end: int, state: bytes) -> bool:
        span = self[handle]
        count = (end - span.length) // self._page_tokens
        widths = [array.shape[1] for array in self._arrays]
        if len(state) != count * sum(widths):
            return False
        self.extend(handle, end - span.length)
        saved = np.frombuffer(state, np.uint8).reshape(count, -1)
        parts = np.split(saved, np.cumsum(widths)[:-1], axis=1)
        for array, part in zip(self._arrays, parts, strict=True):
            array[span.pages[-count:]] = part
        return True


def _copy_page(arrays: Sequence[NDArray[np.uint8]], source: int, target: int) -> None:
    for array in arrays:
        array[target] = array[source]

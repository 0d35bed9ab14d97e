"""Runs slow work beside the event loop, so that small work never waits behind large.

Work is sorted by size into tiers. Each tier but the smallest has one thread: more would only take
the GIL from the event loop, and tokenising needs a hundred times the memory of its text.
Low-priority work has one more thread to itself, whatever its size.
"""

import asyncio
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

from stoker.core.abandonment import abandoned
from stoker.core.memory import release_free_memory

_Result = TypeVar("_Result")
_TIER_SIZES = (4_000, 64_000, 1_000_000)
_low_priority = ContextVar("low_priority", default=False)


@contextmanager
def offloading_at_low_priority() -> Iterator[None]:
    """Holds for all that this task offloads meanwhile, to any `SizeTiers`."""
    token = _low_priority.set(True)
    try:
        yield
    finally:
        _low_priority.reset(token)


class SizeTiers:
    def __init__(self) -> None:
        self._tiers = (None, *(ThreadPoolExecutor(1, f"over-{size}") for size in _TIER_SIZES))
        self._low_priority_tier = ThreadPoolExecutor(1, "low-priority")

    async def run(self, size: int, work: Callable[[], _Result]) -> _Result:
        """`size` is about how many bytes it handles. Cancelling drops it, or asks it to stop."""
        given_up, context = threading.Event(), copy_context()
        context.run(abandoned.set, given_up)
        by_size = self._tiers[bisect_left(_TIER_SIZES, size)]
        tier = self._low_priority_tier if _low_priority.get() else by_size
        try:
            return await asyncio.get_running_loop().run_in_executor(tier, context.run, work)
        finally:
            given_up.set()
            if tier and size > _TIER_SIZES[-1]:
                tier.submit(release_free_memory)


offload = SizeTiers().run
"""For the work of reading a request: parsing, rendering and tokenising."""

"""Runs slow work beside the event loop, so that small work never waits behind large.

Work is sorted by size into lanes. Each lane but the smallest has one thread: more would only take
the GIL from the event loop, and tokenising needs a hundred times the memory of its text.
"""

import asyncio
import threading
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from stoker.core.abandonment import abandoned
from stoker.core.memory import release_free_memory

_Result = TypeVar("_Result")
_LANE_SIZES = (4_000, 64_000, 1_000_000)


class Lanes:
    def __init__(self) -> None:
        self._lanes = (None, *(ThreadPoolExecutor(1, f"over-{size}") for size in _LANE_SIZES))

    async def run(self, size: int, work: Callable[[], _Result]) -> _Result:
        """`size` is about how many bytes it handles. Cancelling drops it, or asks it to stop."""
        given_up, context = threading.Event(), copy_context()
        context.run(abandoned.set, given_up)
        lane = self._lanes[bisect_left(_LANE_SIZES, size)]
        try:
            return await asyncio.get_running_loop().run_in_executor(lane, context.run, work)
        finally:
            given_up.set()
            if lane and size > _LANE_SIZES[-1]:
                lane.submit(release_free_memory)


offload = Lanes().run
"""For the work of reading a request: parsing, rendering and tokenising."""

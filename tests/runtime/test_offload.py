"""Slow work beside the event loop."""

import asyncio
import threading

from stoker.core.abandonment import stop_if_abandoned
from stoker.runtime.offload import offload, offloading_at_low_priority

HUGE = 10**7


def test_small_work_passes_any_amount_of_large_and_abandoned_work_stops():
    begun, release, done = threading.Event(), threading.Event(), []

    def toil():
        begun.set()
        release.wait()
        stop_if_abandoned()
        done.append("toil")

    async def run():
        large = [asyncio.create_task(offload(HUGE, toil)) for _ in range(100)]
        await asyncio.to_thread(begun.wait)
        assert [await offload(size, lambda: 1) for size in (10, 10_000, 500_000)] == [1] * 3
        for task in large:
            task.cancel()
        await asyncio.wait(large)
        release.set()
        await offload(HUGE, lambda: done.append("next"))

    asyncio.run(run())
    assert done == ["next"]


def test_low_priority_work_takes_no_thread_that_other_work_needs():
    release, sizes = threading.Event(), (10, 10_000, 500_000)

    async def line(size):
        with offloading_at_low_priority():
            return await offload(size, lambda: release.wait(10))

    async def run():
        lines = asyncio.gather(*map(line, sizes * 40))
        await asyncio.sleep(0)
        assert [await offload(size, lambda: 1) for size in sizes] == [1] * 3
        release.set()
        assert all(await lines)

    asyncio.run(run())

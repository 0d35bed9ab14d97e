"""A real worker process, whose KV cache grows and shrinks."""

import asyncio

from stoker.catalog import find_model
from stoker.core.engine import EngineRequest
from stoker.core.models import EngineOptions, LoadOptions
from stoker.runtime.kv_growth import lend, reclaim, reserved_bytes
from stoker.runtime.messages import Load
from stoker.runtime.worker import Worker


async def grant(_):
    pass


async def cached_tokens(worker, number):
    inbox = worker.router.submit([EngineRequest(number, (number + 10,) * 2000, max_tokens=1)])
    return (await inbox.get()).outcome.cached_tokens


def test_a_cache_grows_before_it_evicts_and_shrinks_even_while_paused(tmp_path, tiny_folder):
    options = LoadOptions(tmp_path, threads=1, memory=2**30)

    async def run():
        worker = await Worker.start(
            Load(find_model(str(tiny_folder)), options, EngineOptions()), grant
        )
        worker.on_growth_wanted = lambda wanted: lend(worker, wanted, 2**30)
        try:
            for number in range(10):
                await cached_tokens(worker, number)
            assert await cached_tokens(worker, 0) == 1999
            assert reserved_bytes(worker) > worker.limits.memory

            worker.on_growth_wanted = lambda _: None
            await worker.pause()
            await reclaim([worker], 2**30)
            worker.resume()
            assert reserved_bytes(worker) == worker.limits.memory
            assert await cached_tokens(worker, 0) == 1999
            assert await cached_tokens(worker, 1) < 1999
            assert worker.router.stats.kv_tokens_total == worker.limits.capacity
        finally:
            await worker.stop()

    asyncio.run(run())

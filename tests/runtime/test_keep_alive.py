"""How long a worker may idle, with fake workers."""

import asyncio
import math

from tests.runtime.fakes import settle, simulated

STORAGE = object()


async def keep(rig, name, seconds):
    await rig.pool.pipeline.load(await rig.pool.registry.find(name), seconds)


@simulated
async def test_a_request_overrides_the_servers_limit_until_the_model_is_unloaded(rig):
    rig.add(*"abc")
    await rig.start(idle_seconds=100, storage=STORAGE)
    for name, seconds in [("a", 10), ("b", math.inf), ("c", None)]:
        await keep(rig, name, seconds)
    await asyncio.sleep(20)
    assert rig.loaded == ["b", "c"]
    await rig.load("a")
    await asyncio.sleep(20)
    assert rig.loaded == ["b", "c", "a"]
    await asyncio.sleep(100)
    assert rig.loaded == ["b"]


@simulated
async def test_a_model_that_is_stopped_finishes_its_requests_first(rig):
    rig.add(*"ab")
    pool = await rig.start(storage=STORAGE)
    await rig.load("a"), await rig.load("b")
    request = await rig.ask("a")
    for model in pool.registry.models:
        await pool.loader.unload(model)
    assert rig.loaded == ["a"]
    await asyncio.sleep(60)
    assert not request.done()
    request.cancel()
    await settle()
    await asyncio.sleep(1)
    assert rig.loaded == []

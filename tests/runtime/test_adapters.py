"""Adapters share their base's worker, queue and memory, and come and go without it."""

import asyncio
import shutil

import pytest

from stoker.core.errors import ModelError, OutOfMemoryError
from stoker.runtime.admission import QueueFullError
from stoker.runtime.kv_growth import reserved_bytes
from tests.runtime.fakes import MEMORY, settle, simulated
from tests.support.adapters import write_adapter

ADAPTER = 4 * 64 * (16 + 8)
"""The memory of each: two matrices of rank 8 in float32, the first of them padded."""


@pytest.fixture(autouse=True)
def _any_adapter_fits(monkeypatch):
    monkeypatch.setattr("stoker.runtime.adapter.check_adapter", lambda *_: None)


async def start(rig, **options):
    rig.add("base")
    for name in "ab":
        write_adapter(rig.folder / name, "base")
    return await rig.start(**options)


def adapters_of(worker):
    return [request.adapter for request in worker.requests.values()]


@simulated
async def test_adapters_and_their_base_share_one_worker_which_counts_their_memory(rig):
    await start(rig)
    await asyncio.gather(*map(rig.load, ("a", "a", "b")))
    for name in ("a", "base", "b"):
        await rig.ask(name)
    [worker] = rig.workers
    assert adapters_of(worker) == ["a 1", "", "b 2"]
    assert reserved_bytes(worker) == MEMORY + 2 * ADAPTER
    assert worker.load.options.memory == 8 * MEMORY - 2 * ADAPTER


@simulated
async def test_they_share_one_queue(rig):
    await start(rig, max_queue=1)
    await asyncio.gather(*map(rig.load, "ab"))
    *_, last = [await rig.ask(name) for name in ("base", "base", "a", "b")]
    assert isinstance(last.exception(), QueueFullError)


@simulated
async def test_an_idle_adapter_makes_way_and_one_in_use_does_not(rig):
    await start(rig, memory=MEMORY + ADAPTER)
    worker = await rig.load("a")
    await rig.ask("a")
    with pytest.raises(OutOfMemoryError, match=r"Cannot load b\. It needs .*--memory.*base"):
        await rig.load("b")
    worker.finish_oldest()
    await settle()
    assert await rig.load("b") is worker
    assert (worker.adapters, reserved_bytes(worker)) == (["b 2"], MEMORY + ADAPTER)


@simulated
async def test_nothing_is_unloaded_for_one_that_would_not_fit_anyway(rig):
    rig.add("small", memory=ADAPTER // 2)
    await start(rig, memory=MEMORY + ADAPTER // 2)
    await rig.load("small")
    with pytest.raises(OutOfMemoryError):
        await rig.load("a")
    assert rig.loaded == ["small", "base"]


@simulated
async def test_a_base_is_in_use_while_its_adapter_is(rig):
    rig.add("other")
    await start(rig, memory=MEMORY + ADAPTER)
    await rig.load("a")
    await rig.ask("a")
    with pytest.raises(OutOfMemoryError, match="held by base"):
        await rig.load("other")


@simulated
async def test_a_retrained_adapter_replaces_the_old_once_its_requests_end(rig):
    await start(rig)
    worker = await rig.load("a")
    await rig.ask("a")
    write_adapter(rig.folder / "a", "base", lora_alpha=16)
    await rig.ask("a")
    assert adapters_of(worker) == worker.adapters == ["a 1", "a 2"]
    worker.finish_oldest()
    await settle()
    assert (worker.adapters, rig.loads) == (["a 2"], ["base"])


@simulated
async def test_one_that_is_half_written_stays_with_a_base_that_only_it_names(rig, tmp_path_factory):
    rig.add("base")
    base = shutil.move(rig.folder / "base", tmp_path_factory.mktemp("elsewhere"))
    weights = write_adapter(rig.folder / "a", base) / "adapter_model.safetensors"
    registry = (await rig.start()).registry
    await rig.load("a")
    before = registry.models
    weights.write_bytes(weights.read_bytes()[:-2])
    await registry.refresh()
    assert registry.models == before
    assert [model.source.id for model in before] == ["a", "base"]


@simulated
async def test_it_follows_its_base_to_a_new_revision_and_through_a_crash(rig):
    await start(rig)
    first = await rig.load("a")
    rig.revise("base")
    second = await rig.load("a")
    second.crash()
    third = await rig.load("a")
    assert rig.workers == [first, second, third]
    assert (rig.loaded, third.adapters) == (["base"], ["a 1"])


@simulated
async def test_one_that_does_not_load_harms_no_other(rig):
    await start(rig)
    worker = await rig.load("base")
    worker.refusal = ModelError("It does not fit.")
    with pytest.raises(ModelError, match="does not fit"):
        await rig.load("a")
    worker.refusal = None
    assert await rig.load("b") is worker
    assert reserved_bytes(worker) == MEMORY + ADAPTER


@simulated
async def test_an_idle_one_is_unloaded_while_its_base_stays_busy(rig):
    await start(rig, idle_seconds=10)
    worker = await rig.load("a")
    await rig.ask("base")
    await asyncio.sleep(20)
    assert (worker.alive, worker.adapters, reserved_bytes(worker)) == (True, [], MEMORY)

"""The memory budget, restarts and retirement, with fake workers."""

import asyncio
import shutil

import pytest

from stoker.core.errors import ModelError, OutOfMemoryError, ShuttingDownError, WorkerLostError
from stoker.core.events import Finished
from stoker.runtime.revision import ModelChangedError
from tests.runtime.fakes import LOAD_SECONDS, MEMORY, settle, simulated


@simulated
async def test_many_askers_share_one_load_which_outlasts_those_who_hang_up(rig):
    rig.add("a")
    await rig.start()
    first, *others = (asyncio.create_task(rig.load("a")) for _ in range(4))
    await settle()
    first.cancel()
    assert set(await asyncio.gather(*others)) == set(rig.workers)
    assert rig.loads == ["a"]


@simulated
async def test_loads_at_the_same_time_do_not_count_the_same_free_memory(rig):
    rig.add(*"abc")
    await rig.start(memory=2 * MEMORY)
    await asyncio.gather(*map(rig.load, "abc"))
    assert rig.loaded == ["b", "c"]


@simulated
async def test_the_least_recently_used_are_evicted_and_no_more_than_needed(rig):
    rig.add(*"abc")
    rig.add("large", memory=2 * MEMORY)
    await rig.start(memory=3 * MEMORY)
    for name in "abc":
        await rig.load(name)
    await settle()
    (await rig.ask("a")).cancel()
    await rig.load("large")
    assert rig.loaded == ["a", "large"]


@simulated
async def test_a_model_in_use_is_not_evicted_and_the_refusal_names_it(rig):
    rig.add(*"ab")
    await rig.start(memory=MEMORY)
    worker = await rig.load("a")
    reply = await rig.ask("a")
    with pytest.raises(OutOfMemoryError, match=r"needs 1.00 GiB.* 0.00 GiB.* held by a \(1.00"):
        await rig.load("b")
    worker.finish_oldest()
    assert isinstance(await reply, Finished)
    await rig.load("b")
    assert rig.loaded == ["b"]


@simulated
async def test_a_worker_is_told_what_is_free_and_what_could_be_freed(rig):
    rig.add(*"abc")
    await rig.start(memory=8 * MEMORY)
    for name in "ab":
        await rig.load(name)
    await rig.ask("a")
    options = (await rig.load("c")).load.options
    assert (options.memory, options.spare_memory) == (7 * MEMORY, 3 * MEMORY)


@simulated
async def test_the_only_language_model_is_offered_all_the_free_memory(rig):
    rig.add("a")
    rig.add("e", embedding=True)
    await rig.start(memory=8 * MEMORY)
    assert (await rig.load("a")).load.options.spare_memory == 8 * MEMORY


@simulated
async def test_idle_time_counts_from_the_end_of_the_last_request(rig):
    rig.add(*"ab")
    await rig.start(idle_seconds=100)
    worker, _ = await rig.load("a"), await rig.load("b")
    await rig.ask("a")
    await asyncio.sleep(200)
    worker.finish_oldest()
    await asyncio.sleep(90)
    assert rig.loaded == ["a"]
    await asyncio.sleep(20)
    assert rig.loaded == []


@simulated
async def test_a_lost_worker_is_replaced_unasked_in_the_memory_that_it_held(rig):
    rig.add("a")
    pool = await rig.start(memory=MEMORY)
    (await rig.load("a")).crash()
    [model] = pool.registry.models
    assert (model.state, pool.loader.pids) == ("restarting", [])
    await asyncio.sleep(2 * LOAD_SECONDS)
    assert (model.state, pool.loader.pids) == ("ready", [rig.workers[1].pid])


@simulated
async def test_failed_restarts_back_off_and_a_request_waits_only_for_one_that_is_near(rig):
    rig.add("a")
    await rig.start()
    worker = await rig.load("a")
    rig.failures["a"] = ModelError("No such device.")
    worker.crash()
    await asyncio.sleep(0 + 1 + 2 + 4 + 0.5)
    assert len(rig.loads) == 1 + 4
    with pytest.raises(WorkerLostError, match=r"restarts in 8 s\. No such device") as refused:
        await rig.load("a")
    assert (refused.value.retry_after, len(rig.loads)) == (8, 5)

    del rig.failures["a"]
    await asyncio.sleep(4)
    assert (await rig.load("a")).alive
    assert len(rig.loads) == 6


@pytest.mark.parametrize(("lived", "wait"), [(5, 1), (35, 0)])
@simulated
async def test_the_back_off_resets_after_thirty_seconds_without_a_crash(rig, lived, wait):
    rig.add("a")
    pool = await rig.start()
    (await rig.load("a")).crash()
    worker = await rig.load("a")
    await asyncio.sleep(lived)
    worker.crash()
    assert pool.registry.models[0].history.wait == pytest.approx(wait)


@simulated
async def test_a_restart_that_finds_no_memory_is_left_to_the_next_request(rig):
    rig.add("a")
    pool = await rig.start()
    worker = await rig.load("a")
    rig.failures["a"] = OutOfMemoryError("It does not fit.")
    worker.crash()
    await asyncio.sleep(600)
    assert (pool.registry.models[0].state, len(rig.loads)) == ("unloaded", 2)


@simulated
async def test_a_first_load_that_fails_is_not_retried_and_has_no_back_off(rig):
    rig.add("a")
    await rig.start()
    rig.failures["a"] = ModelError("No such device.")
    with pytest.raises(ModelError, match="No such device"):
        await rig.load("a")
    await asyncio.sleep(600)
    del rig.failures["a"]
    await rig.load("a")
    assert rig.loads == ["a", "a"]


@simulated
async def test_a_removed_model_finishes_its_requests_and_is_then_unloaded(rig):
    rig.add("a")
    pool = await rig.start()
    worker = await rig.load("a")
    reply = await rig.ask("a")
    shutil.rmtree(rig.folder / "a")
    await pool.registry.refresh()
    await asyncio.sleep(600)
    assert (pool.registry.models, rig.loaded) == ([], ["a"])
    worker.finish_oldest()
    assert isinstance(await reply, Finished)
    await settle()
    assert rig.loaded == []


@simulated
async def test_a_retired_model_is_not_restarted(rig):
    rig.add("a")
    pool = await rig.start()
    worker = await rig.load("a")
    [model] = pool.registry.models
    await rig.ask("a")
    rig.revise("a")
    await pool.registry.refresh()
    worker.crash()
    await asyncio.sleep(600)
    assert (rig.loads, model.history.failures) == (["a"], 0)


@pytest.mark.parametrize(("memory", "together"), [(2 * MEMORY, 2), (MEMORY, 1)])
@simulated
async def test_a_new_revision_waits_for_the_old_unless_both_fit(rig, memory, together):
    rig.add("a")
    await rig.start(memory=memory)
    old = await rig.load("a")
    await rig.ask("a")
    rig.revise("a")
    loading = asyncio.create_task(rig.load("a"))
    await asyncio.sleep(10)
    assert len(rig.loaded) == together
    old.finish_oldest()
    new = await loading
    await settle()
    assert (old.alive, new.alive) == (False, True)


@simulated
async def test_a_worker_whose_files_changed_while_it_loaded_is_stopped(rig):
    rig.add("a")
    await rig.start()
    loading = asyncio.create_task(rig.load("a"))
    await settle()
    rig.revise("a")
    with pytest.raises(ModelChangedError):
        await loading
    assert (rig.loads, rig.loaded) == (["a"], [])


@simulated
async def test_stopping_ends_workers_and_loads_and_refuses_new_ones(rig):
    rig.add(*"ab")
    pool = await rig.start()
    await rig.load("a")
    loading = asyncio.create_task(rig.load("b"))
    await settle()
    await pool.stop()
    for load in (loading, rig.load("a")):
        with pytest.raises(ShuttingDownError):
            await load
    assert rig.loaded == []

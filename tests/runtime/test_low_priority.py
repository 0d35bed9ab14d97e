"""A job's requests in the pool: outside the queue, and never in the way of people's models."""

import asyncio
import shutil

import pytest

from stoker.core.encoder import EmbeddingRequest
from stoker.core.errors import CrashedInRequestError, GaveWayError, ModelError, OutOfMemoryError
from stoker.core.events import Failed, Finished
from stoker.runtime.admission import QueueFullError
from stoker.runtime.image_reader import ImageReader
from tests.runtime.fakes import LOAD_SECONDS, MEMORY, settle, simulated
from tests.support.adapters import write_adapter

RECENT = 300


async def send_lines(rig, name, count=3):
    """With three, one is still queued in the worker."""
    lines = [await rig.ask(name, low_priority=True) for _ in range(count)]
    await asyncio.sleep(2 * LOAD_SECONDS)
    return lines


def endings(requests):
    """The kind of each one's error or last event, or None while it goes on."""

    def ending(request):
        last = request.exception() or request.result()
        return type(last.error if isinstance(last, Failed) else last)

    return [ending(request) if request.done() else None for request in requests]


@simulated
async def test_lines_take_no_place_in_the_queue_and_are_never_refused_or_timed_out(rig):
    rig.add("a")
    pool = await rig.start(max_queue=0, queue_seconds=5)
    lines, [model] = await send_lines(rig, "a", 10), pool.registry.models
    assert (model.running, pool.admission.waiting(model)) == (0, 0)
    people = [await rig.ask("a") for _ in range(3)]
    lines += await send_lines(rig, "a")
    await asyncio.sleep(600)
    assert endings(people) == [None, None, QueueFullError]
    assert (endings(lines), model.running) == ([None] * 13, 2)


@simulated
async def test_a_person_is_admitted_without_waiting_for_a_step_of_lines(rig):
    rig.add("a")
    await rig.start(max_queue=0)
    await send_lines(rig, "a")
    [worker], earlier = rig.workers, [await rig.ask("a") for _ in range(2)]
    worker._step = lambda: None
    for request in earlier:
        request.cancel()
    await settle()
    await rig.ask("a")
    assert worker.router.running == 1


@simulated
async def test_texts_of_low_priority_take_no_place_either(rig):
    rig.add("e", embedding=True)
    rig.add("a")
    pool = await rig.start(memory=MEMORY, max_queue=0)
    request = EmbeddingRequest("e", ["ab"], low_priority=True)
    lines = [asyncio.create_task(pool.pipeline.encode(request, "", 1)) for _ in range(70)]
    await asyncio.sleep(2 * LOAD_SECONDS)
    [worker], model = rig.workers, await pool.registry.find("e")
    assert [each.low_priority for each in worker.requests.values()] == [True] * 70
    assert (model.running, pool.admission.waiting(model)) == (0, 0)
    await rig.load("a")
    assert endings(lines) == [GaveWayError] * 70


@simulated
async def test_a_job_is_paused_while_a_person_loads_or_uses_any_model(rig):
    rig.add(*"ab")
    await rig.start()
    await send_lines(rig, "a")
    [job] = rig.workers
    elsewhere = await rig.ask("b")
    assert (job.paused, rig.loaded) == (True, ["a"])
    await asyncio.sleep(10)
    assert job.paused
    elsewhere.cancel()
    await settle()
    assert not job.paused


@simulated
async def test_a_job_gives_its_memory_to_a_person_and_waits_until_they_have_long_gone(rig):
    rig.add(*"ab")
    await rig.start(memory=MEMORY)
    lines = await send_lines(rig, "a")
    person = await rig.ask("b")
    await asyncio.sleep(2 * RECENT)
    assert endings(lines + await send_lines(rig, "a")) == [GaveWayError] * 6
    rig.workers[1].finish_oldest()
    assert isinstance(await person, Finished)
    await asyncio.sleep(RECENT - 10)
    assert endings(await send_lines(rig, "a")) == [GaveWayError] * 3
    assert rig.loads == ["a", "b"]
    await asyncio.sleep(10)
    assert (endings(await send_lines(rig, "a")), rig.loaded) == ([None] * 3, ["a"])


@pytest.mark.parametrize("failure", [None, OutOfMemoryError("It does not fit.")])
@simulated
async def test_a_job_that_finds_no_memory_starts_one_worker_however_often_it_asks(rig, failure):
    rig.add(*"ab")
    await rig.start(memory=MEMORY)
    await rig.load("b")
    rig.failures |= {"a": failure} if failure else {}
    assert endings(await send_lines(rig, "a")) == [GaveWayError] * 3
    assert (rig.loads, rig.loaded) == (["b", "a"], ["b"])


@simulated
async def test_a_load_that_waiting_cannot_help_fails_a_line_as_it_would_any_request(rig):
    rig.add("large", memory=4 * MEMORY)
    rig.add(*"ab")
    await rig.start(memory=2 * MEMORY)
    assert endings(await send_lines(rig, "large", 1)) == [OutOfMemoryError]
    await rig.load("b")
    rig.failures["a"] = ModelError("No such device.")
    assert endings(await send_lines(rig, "a")) == [ModelError] * 3


@simulated
async def test_two_jobs_do_not_evict_each_other(rig):
    rig.add(*"ab")
    await rig.start(memory=MEMORY)
    first = await send_lines(rig, "a", 1)
    await asyncio.sleep(2 * RECENT)
    assert endings(first + await send_lines(rig, "b", 1)) == [None, GaveWayError]


@simulated
async def test_a_stale_model_is_evicted_before_a_jobs_and_that_before_a_persons(rig):
    rig.add("stale", "job", "recent", "x", "y")
    await rig.start(memory=3 * MEMORY)
    lines = await send_lines(rig, "job")
    await rig.load("stale")
    await asyncio.sleep(RECENT)
    await rig.load("recent")
    await rig.load("x")
    assert rig.loaded == ["job", "recent", "x"]
    lines += await send_lines(rig, "job", 1)
    await rig.load("y")
    assert (endings(lines), rig.loaded) == ([GaveWayError] * 4, ["recent", "x", "y"])


@simulated
async def test_a_person_who_joins_a_jobs_load_does_not_give_way_with_it(rig):
    rig.add(*"ab")
    await rig.start(memory=MEMORY)
    other = asyncio.create_task(rig.load("b"))
    await settle()
    line, person = await rig.ask("a", low_priority=True), await rig.ask("a")
    await other
    await asyncio.sleep(10)
    assert (endings([line, person]), rig.loaded) == ([GaveWayError, None], ["a"])


@pytest.mark.parametrize("change", ["unloaded", "removed", "replaced"])
@simulated
async def test_a_job_keeps_its_model_from_expiring_but_not_from_being_taken_away(rig, change):
    rig.add("a")
    pool = await rig.start(idle_seconds=10)
    lines = await send_lines(rig, "a")
    await asyncio.sleep(600)
    assert endings(lines) == [None] * 3
    if change == "unloaded":
        await pool.loader.unload(pool.registry.models[0])
    elif change == "removed":
        shutil.rmtree(rig.folder / "a")
    else:
        rig.revise("a")
    await pool.registry.refresh()
    await settle()
    assert (endings(lines), rig.loaded) == ([GaveWayError] * 3, [])


@simulated
async def test_a_line_does_not_load_a_model_that_was_retired_after_it_was_found(rig):
    rig.add("a")
    pool = await rig.start()
    pool.loader.retire(model := await pool.registry.find("a"))
    with pytest.raises(GaveWayError):
        await pool.pipeline.load(model, low_priority=True)


@simulated
async def test_a_line_whose_model_goes_while_it_is_tokenised_gives_way(rig, monkeypatch):
    async def slowly(*arguments, read=ImageReader.read):
        await asyncio.sleep(10)
        return await read(*arguments)

    monkeypatch.setattr(ImageReader, "read", slowly)
    rig.add(*"ab")
    await rig.start(memory=MEMORY)
    lines = await send_lines(rig, "a", 1)
    await rig.load("b")
    await asyncio.sleep(10)
    assert endings(lines) == [GaveWayError]


@simulated
async def test_a_removed_adapter_ends_only_its_own_lines(rig, monkeypatch):
    monkeypatch.setattr("stoker.runtime.adapter.check_adapter", lambda *_: None)
    rig.add("base")
    write_adapter(rig.folder / "a", "base")
    pool = await rig.start()
    lines = await send_lines(rig, "a", 1) + await send_lines(rig, "base", 1)
    shutil.rmtree(rig.folder / "a")
    await pool.registry.refresh()
    await settle()
    assert (endings(lines), rig.workers[0].adapters) == ([GaveWayError, None], [])


@simulated
async def test_a_crash_reaches_lines_as_a_crash(rig):
    rig.add("a")
    await rig.start()
    lines = await send_lines(rig, "a")
    rig.workers[0].crash()
    await settle()
    assert endings(lines) == [CrashedInRequestError] * 3


@simulated
async def test_a_job_need_not_wait_for_a_preloaded_model_that_nobody_has_used(rig):
    rig.add("a")
    rig.add("b")
    await rig.start(memory=MEMORY, preload="a")
    assert endings(await send_lines(rig, "b")) == [None] * 3
    assert rig.loaded == ["b"]

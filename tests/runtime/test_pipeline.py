"""A request's way through the pool: admission, cancellation and failure."""

import asyncio
from concurrent.futures import Future

import pytest

from stoker.core.backend import MAX_SEQUENCES
from stoker.core.encoder import EmbeddingRequest
from stoker.core.errors import CrashedInRequestError, InvalidRequestError, ModelError
from stoker.core.events import Failed, Finished
from stoker.runtime.registry import Companion
from tests.runtime.fakes import LOAD_SECONDS, settle, simulated


def refusals(requests):
    return [request.exception().code if request.done() else None for request in requests]


def waiting(rig):
    return rig.pool.admission.waiting(rig.pool.registry.models[0])


async def start_full(rig, **options):
    """Returns a worker that runs all the sequences it can."""
    rig.add("a")
    await rig.start(**options)
    worker = await rig.load("a")
    for _ in range(worker.limits.max_sequences):
        await rig.ask("a")
    return worker


@simulated
async def test_a_request_loads_its_model_and_ends_with_its_last_choice(rig):
    rig.add("a")
    await rig.start()
    reply = await rig.ask("a", "alice", n=2)
    await asyncio.sleep(LOAD_SECONDS)
    [worker], [model] = rig.workers, rig.pool.registry.models
    assert [(each.owner, each.cache_salt) for each in worker.requests.values()] == [
        ("alice", "alice")
    ] * 2
    worker.finish_oldest()
    await settle()
    assert (reply.done(), model.running, model.users) == (False, 1, 1)
    worker.finish_oldest()
    assert isinstance(await reply, Finished)
    assert (model.running, model.users) == (0, 0)


@simulated
async def test_the_queue_is_bounded_and_admission_frees_a_place(rig):
    worker = await start_full(rig, max_queue=2)
    requests = [await rig.ask("a") for _ in range(3)]
    assert (refusals(requests), waiting(rig)) == ([None, None, "queue_full"], 2)
    worker.finish_oldest()
    await settle()
    assert refusals([await rig.ask("a") for _ in range(2)]) == [None, "queue_full"]


@simulated
async def test_each_model_has_a_queue_of_its_own(rig):
    await start_full(rig, max_queue=0)
    rig.add("b")
    await rig.load("b")
    assert refusals([await rig.ask(name) for name in "abbb"]) == [
        *("queue_full", None, None, "queue_full")
    ]


@simulated
async def test_while_a_model_loads_a_batch_more_may_wait_and_none_times_out(rig):
    rig.add("a", max_handles=2 * MAX_SEQUENCES)
    await rig.start(max_queue=0, queue_seconds=LOAD_SECONDS / 2)
    requests = [await rig.ask("a") for _ in range(MAX_SEQUENCES + 1)]
    await asyncio.sleep(10)
    assert refusals(requests) == [None] * MAX_SEQUENCES + ["queue_full"]


@simulated
async def test_a_full_queue_displaces_the_newest_of_the_key_with_most_until_shares_are_even(rig):
    worker = await start_full(rig, max_queue=5)
    alice = [await rig.ask("a", "alice") for _ in range(5)]
    bob = [await rig.ask("a", "bob") for _ in range(3)]
    assert refusals(alice) == [None, None, None, "queue_full", "queue_full"]
    assert refusals(bob) == [None, None, "queue_full"]
    assert [each.owner for each in worker.requests.values()][2:] == ["alice"] * 3 + ["bob"] * 2


@simulated
async def test_only_a_request_that_still_waits_times_out(rig):
    worker = await start_full(rig, queue_seconds=30)
    requests = [await rig.ask("a") for _ in range(2)]
    await asyncio.sleep(29)
    worker.finish_oldest()
    assert refusals(requests) == [None, None]
    await asyncio.sleep(2)
    assert (refusals(requests), len(worker.requests)) == ([None, "queue_timeout"], 2)


@simulated
async def test_hanging_up_in_the_queue_gives_back_the_place_and_cancels_every_choice(rig):
    worker = await start_full(rig)
    request = await rig.ask("a", n=3)
    assert (waiting(rig), len(worker.requests)) == (1, 5)
    request.cancel()
    await settle()
    assert (waiting(rig), len(worker.requests)) == (0, 2)


@simulated
async def test_an_invalid_request_reaches_no_worker_and_holds_nothing(rig):
    rig.add("a")
    await rig.start()
    with pytest.raises(InvalidRequestError, match="stop_token_ids"):
        await (await rig.ask("a", stop_tokens=(999,)))
    assert (rig.workers[0].requests, waiting(rig), rig.pool.registry.models[0].users) == ({}, 0, 0)


@simulated
async def test_a_crash_is_an_event_after_admission_and_an_error_before_it(rig):
    rig.add("a", max_handles=2)
    await rig.start()
    worker = await rig.load("a")
    running, queued = [await rig.ask("a") for _ in range(2)]
    worker.crash()
    assert isinstance(await running, Failed)
    with pytest.raises(CrashedInRequestError):
        await queued


@simulated
async def test_texts_are_encoded_and_hanging_up_drops_them(rig):
    rig.add("e", embedding=True)
    pipeline = (await rig.start()).pipeline
    worker = await rig.load("e")
    request = EmbeddingRequest(None, ["ab", "c"])
    kept, dropped = (asyncio.create_task(pipeline.encode(request, "", 1)) for _ in range(2))
    await settle()
    assert (worker.router.running, waiting(rig)) == (1, 1)
    dropped.cancel()
    worker.finish_oldest()
    result = await kept
    assert (result.model, result.vectors.shape, result.tokens) == ("e", (2, 4), 3)
    assert (worker.requests, waiting(rig)) == ({}, 0)


@simulated
async def test_a_preload_that_fails_stops_the_start_unless_another_model_was_named(rig):
    rig.add("a")
    rig.add("e", embedding=True)
    rig.failures["a"] = ModelError("No such device.")
    with pytest.raises(ModelError, match="No such device"):
        await rig.start(preload="a", companion=Companion("e", Future()))
    await rig.start(preload="a")
    assert rig.loads == ["a", "a"]

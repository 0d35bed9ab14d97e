"""Many extractions, by the quickest way that a server offers."""

import asyncio
import time
from collections.abc import Sequence
from statistics import mean

from stoker.bench.client import Client, Exchange
from stoker.bench.errors import BenchError
from stoker.bench.extraction import check_order, extractions
from stoker.bench.trial import Trial
from stoker.core.requests import Json

RECORDS = 500
_SENDERS = 64
"""More than a server on a CPU gains by running at once, so that the next one always waits there."""


async def records_a_second(trial: Trial) -> float:
    requests = await extractions(trial, RECORDS)
    as_batch = await trial.client.batches.are_served()
    began = time.perf_counter()
    if as_batch:
        async with trial.client.batches.running(requests) as batch:
            replies = await batch.replies()
            seconds = time.perf_counter() - began
    else:
        replies = await _keep_full(trial.client, requests)
        seconds = time.perf_counter() - began
    if len(replies) != RECORDS:
        raise BenchError(f"it answered {len(replies)} of {RECORDS} requests")
    exchanges = [_checked(reply) for reply in replies]
    trial.cold(min(exchanges, key=lambda each: each.reused_tokens))
    way = "as a batch" if as_batch else "as requests"
    trial.notes.append(f"{RECORDS} {way} in {seconds:.1f} s; {_work(exchanges)}")
    return RECORDS / seconds


async def _keep_full(client: Client, requests: Sequence[Json]) -> list[Json]:
    unsent, replies = iter(requests), list[Json]()

    async def send_one_by_one() -> None:
        for request in unsent:
            replies.append(await client.whole(request))

    senders = [asyncio.create_task(send_one_by_one()) for _ in range(_SENDERS)]
    try:
        await asyncio.gather(*senders)
    finally:  # After a failure, the rest would load the machine during the next server's turn.
        for sender in senders:
            sender.cancel()
        await asyncio.wait(senders)
    return replies


def _checked(reply: Json) -> Exchange:
    check_order(reply["choices"][0]["message"].get("content") or "")
    if not reply.get("usage"):
        raise BenchError("it sends no usage, so its tokens cannot be counted")
    return Exchange(usage=reply["usage"])


def _work(exchanges: list[Exchange]) -> str:
    """Servers choose their own replies, so this shows whether they did the same work."""
    read = mean(each.prompt_tokens for each in exchanges)
    reused = mean(each.reused_tokens for each in exchanges)
    written = mean(each.reply_tokens for each in exchanges)
    return f"each has {read:.1f} tokens in, {reused:.1f} of them reused, and {written:.1f} out"

"""What a batch costs a person who chats meanwhile, against the same server when idle."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from statistics import median

from stoker.bench.client import Exchange
from stoker.bench.errors import BenchError
from stoker.bench.extraction import extractions
from stoker.bench.results import rounded
from stoker.bench.trial import Trial

LINES = 5000
"""Far more than are finished while the chats last."""
MOMENTS = 5
"""Chats after the first, which meets the batch as it begins."""
_IDLE_CHATS = 3


async def first_token_ratio(trial: Trial) -> float:
    """Of the slowest chat, since a wait that depends on the moment would hide in a median."""
    idle, busy = await _compare(trial, 1, lambda chat: chat.first_token_seconds, "s")
    return max(busy) / idle


async def speed_kept(trial: Trial) -> float:
    idle, busy = await _compare(trial, 96, lambda chat: chat.tokens_a_second, "tokens/s")
    return 100 * median(busy) / idle


async def _compare(
    trial: Trial, tokens: int, figure: Callable[[Exchange], float], unit: str
) -> tuple[float, list[float]]:
    if not await trial.client.batches.are_served():
        raise BenchError("it has no Batch API")
    chat = partial(_chat, trial, trial.prose.story_request(), tokens)
    # Idle chats come on both sides, in case the machine's speed drifts.
    before = [await chat() for _ in range(_IDLE_CHATS)]
    during = await _during_a_batch(trial, chat, head_start=before[-1].first_token_seconds)
    after = [await chat() for _ in range(_IDLE_CHATS)]
    idle, busy = median(map(figure, before + after)), [*map(figure, during)]
    trial.notes.append(f"{rounded(idle)} {unit} idle; {', '.join(map(rounded, busy))} in the batch")
    return idle, busy


async def _during_a_batch(
    trial: Trial, chat: Callable[[], Awaitable[Exchange]], head_start: float
) -> list[Exchange]:
    """Lines that begin together end together, so a batch reads and writes in waves.

    The first chat meets the cold instruction. Each other waits until the batch has the machine
    again, and then for a growing share of a wave. The batch must go on after every one.
    """
    async with trial.client.batches.running(await extractions(trial, LINES)) as batch:
        await asyncio.sleep(head_start)
        chats = [await chat()]
        resumed = time.perf_counter()
        await batch.advance()
        wave = time.perf_counter() - resumed
        for moment in range(MOMENTS):
            await asyncio.sleep(wave * moment / MOMENTS)
            chats.append(await chat())
            await batch.advance()
    return chats


async def _chat(trial: Trial, request: str, tokens: int) -> Exchange:
    return trial.cold(await trial.client.chat(trial.fresh(request, tokens=250), tokens))

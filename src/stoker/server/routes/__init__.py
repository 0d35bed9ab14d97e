"""One module for each group of routes, and what they share."""

import time
from contextlib import AbstractAsyncContextManager
from typing import Annotated

from fastapi import Depends, Request

from stoker.core.encoder import EmbeddingRequest, EncoderResult, RerankRequest
from stoker.core.events import Finished, Started, Timings, Usage
from stoker.core.requests import ChatRequest, CompletionRequest
from stoker.runtime.generation import Generation
from stoker.runtime.pool import Pool
from stoker.server.jobs.runner import Runner
from stoker.server.jobs.submission import Submitter
from stoker.server.record import record_of
from stoker.server.store import Store
from stoker.server.waiting import until_disconnect


async def _pool(request: Request) -> Pool:
    pool: Pool = request.app.state.pool
    return pool


async def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


async def _runner(request: Request) -> Runner:
    runner: Runner = request.app.state.runner
    return runner


async def _submitter(request: Request) -> Submitter:
    state = request.app.state
    return Submitter(state.store, state.pool.registry, state.options)


async def _owner(request: Request) -> str:
    """Whose stored data a request may see. With no API keys, all clients are one owner."""
    return record_of(request.scope).caller.owner


def admit(
    request: Request,
    pool: Pool,
    wanted: ChatRequest | CompletionRequest,
    keep_alive: float | None = None,
) -> AbstractAsyncContextManager[Generation]:
    record = record_of(request.scope)
    record.wanted = wanted
    return pool.pipeline.generate(wanted, record.caller.owner, record.size, keep_alive)


async def encode(
    request: Request,
    pool: Pool,
    wanted: EmbeddingRequest | RerankRequest,
    keep_alive: float | None = None,
) -> EncoderResult:
    record = record_of(request.scope)
    record.wanted = wanted
    work = pool.pipeline.encode(wanted, record.caller.owner, record.size, keep_alive)
    result = await until_disconnect(request.receive, work)
    timings = Timings(prompt_seconds=time.perf_counter() - record.began)
    record.observe(Started(result.model, result.tokens))
    record.observe(Finished(Usage(result.tokens, 0), timings))
    return result


ThePool = Annotated[Pool, Depends(_pool)]
ThePoolIfAny = Annotated[Pool | None, Depends(_pool)]
"""For routes that answer during the start. There is none until its downloads are done."""
TheStore = Annotated[Store, Depends(_store)]
TheRunner = Annotated[Runner, Depends(_runner)]
TheSubmitter = Annotated[Submitter, Depends(_submitter)]
Owner = Annotated[str, Depends(_owner)]

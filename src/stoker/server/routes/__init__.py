"""One module for each group of routes, and what they share."""

from contextlib import AbstractAsyncContextManager
from typing import Annotated

from fastapi import Depends, Request

from stoker.core.requests import ChatRequest, CompletionRequest
from stoker.runtime.generation import Generation
from stoker.runtime.pool import Pool
from stoker.server.record import record_of
from stoker.server.store import ResponseStore


async def _pool(request: Request) -> Pool:
    pool: Pool = request.app.state.pool
    return pool


async def _store(request: Request) -> ResponseStore:
    store: ResponseStore = request.app.state.store
    return store


async def _owner(request: Request) -> str:
    """Whose stored responses a request may see. With no API keys, all clients are one owner."""
    return record_of(request.scope).caller.owner


def admit(
    request: Request, pool: Pool, wanted: ChatRequest | CompletionRequest
) -> AbstractAsyncContextManager[Generation]:
    record = record_of(request.scope)
    record.wanted = wanted
    return pool.pipeline.generate(wanted, record.caller.owner, record.size)


ThePool = Annotated[Pool, Depends(_pool)]
TheStore = Annotated[ResponseStore, Depends(_store)]
Owner = Annotated[str, Depends(_owner)]

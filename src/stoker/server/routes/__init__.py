"""One module for each group of routes, and what they share."""

from typing import Annotated

from fastapi import Depends, Request

from stoker.runtime.pool import Pool
from stoker.server.store import ResponseStore


async def _pool(request: Request) -> Pool:
    pool: Pool = request.app.state.pool
    return pool


async def _store(request: Request) -> ResponseStore:
    store: ResponseStore = request.app.state.store
    return store


async def _owner() -> str:
    """Whose stored responses a request may see. With no API keys, all clients are one owner."""
    return ""


ThePool = Annotated[Pool, Depends(_pool)]
TheStore = Annotated[ResponseStore, Depends(_store)]
Owner = Annotated[str, Depends(_owner)]

"""Work for a request, for as long as its client is there."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from stoker.runtime.offload import offload
from stoker.server.record import record_of

_Result = TypeVar("_Result")
_QUICK_BYTES = 16_000


async def until_disconnect(receive: Receive, work: Awaitable[_Result]) -> _Result:
    """If the client hangs up first, cancels the work and raises. The body has been read."""

    async def disconnected() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.ensure_future(work), asyncio.ensure_future(disconnected())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        watching.cancel()
        working.cancel()
        await asyncio.wait([working])
    if working.cancelled():
        raise ClientDisconnect
    return working.result()


async def compute(request: Request, work: Callable[[], _Result]) -> _Result:
    """Runs work that grows with the request in a thread, and drops it if the client hangs up."""
    return await until_disconnect(request.receive, offload(record_of(request.scope).size, work))


async def translate(request: Request, work: Callable[[], _Result]) -> _Result:
    """The same for parsing, which for a small request takes less than handing it to a thread."""
    return work() if record_of(request.scope).size <= _QUICK_BYTES else await compute(request, work)

"""One module for each group of routes, and what they share."""

from typing import Annotated

from fastapi import Depends, Request

from stoker.runtime.pool import Pool


async def _pool(request: Request) -> Pool:
    pool: Pool = request.app.state.pool
    return pool


ThePool = Annotated[Pool, Depends(_pool)]

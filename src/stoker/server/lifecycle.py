"""Starting, serving and draining, as requests meet them."""

import asyncio
from typing import Literal

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from stoker.core.errors import ShuttingDownError
from stoker.server.errors import error_response


class Lifecycle:
    def __init__(self) -> None:
        self.phase: Literal["starting", "serving", "draining"] = "starting"
        self.requests = 0
        self._started = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()

    def open(self) -> None:
        self.phase = "serving"
        self._started.set()

    def drain(self) -> None:
        self.phase = "draining"
        self._started.set()

    async def until_idle(self, seconds: float) -> None:
        idle = asyncio.create_task(self._idle.wait())
        await asyncio.wait([idle], timeout=seconds)
        idle.cancel()

    def around(self, app: ASGIApp) -> ASGIApp:
        """`/health` always passes. Others wait for the start; in a drain they may only read."""

        async def gate(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["path"] != "/health":
                await self._started.wait()
            if scope["method"] != "POST":
                await app(scope, receive, send)
            elif self.phase == "draining":
                # Closing with a body unread resets the connection, and the reply may be lost.
                while (await receive()).get("more_body"):
                    pass
                refusal = error_response(Request(scope), ShuttingDownError())
                refusal.headers["connection"] = "close"
                await refusal(scope, receive, send)
            else:
                await self._run(app, scope, receive, send)

        return gate

    async def _run(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        self.requests += 1
        self._idle.clear()
        try:
            await app(scope, receive, send)
        finally:
            self.requests -= 1
            if not self.requests:
                self._idle.set()

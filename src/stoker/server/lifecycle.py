"""Starting, serving and draining, as requests meet them."""

import asyncio
import time
from typing import Literal

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from stoker.core.downloads import ModelProgress
from stoker.core.errors import ShuttingDownError
from stoker.server.errors import error_response


class Lifecycle:
    def __init__(self) -> None:
        self.phase: Literal["starting", "serving", "draining"] = "starting"
        self.began = time.time()
        self.has_opened = False
        self.download: ModelProgress | None = None
        """The one that the start is waiting for."""
        self.held = 0
        """The requests for work that wait for the start."""
        self.requests = 0
        self._started = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()

    def note_download(self, progress: ModelProgress | None) -> None:
        self.download = progress

    def open(self) -> None:
        self.phase, self.has_opened = "serving", True
        self._started.set()

    def drain(self) -> None:
        self.phase = "draining"
        self._started.set()

    async def until_idle(self, seconds: float) -> None:
        idle = asyncio.create_task(self._idle.wait())
        await asyncio.wait([idle], timeout=seconds)
        idle.cancel()

    def around(self, app: ASGIApp) -> ASGIApp:
        """What tells of the start passes. Others wait for it; in a drain they may only read."""

        async def gate(scope: Scope, receive: Receive, send: Send) -> None:
            if _tells_of_the_start(scope):
                await app(scope, receive, send)
                return
            is_work = scope["method"] == "POST"
            await self._until_started(is_work=is_work)
            if self.phase == "draining" and (is_work or not self.has_opened):
                await _refuse(scope, receive, send)
            elif is_work:
                await self._run(app, scope, receive, send)
            else:
                await app(scope, receive, send)

        return gate

    async def _until_started(self, *, is_work: bool) -> None:
        self.held += is_work
        try:
            await self._started.wait()
        finally:
            self.held -= is_work

    async def _run(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        self.requests += 1
        self._idle.clear()
        try:
            await app(scope, receive, send)
        finally:
            self.requests -= 1
            if not self.requests:
                self._idle.set()


def _tells_of_the_start(scope: Scope) -> bool:
    """Not `HEAD /`, whose answer Ollama's clients take to mean that the server is ready."""
    path: str = scope["path"]
    is_for_page = scope["method"] == "GET" and (path == "/" or path.startswith("/page/"))
    return is_for_page or path == "/health"


async def _refuse(scope: Scope, receive: Receive, send: Send) -> None:
    # Closing with a body unread resets the connection, and the reply may be lost.
    while (await receive()).get("more_body"):
        pass
    refusal = error_response(Request(scope), ShuttingDownError())
    refusal.headers["connection"] = "close"
    await refusal(scope, receive, send)

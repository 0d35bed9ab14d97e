"""A model that the server offers, loaded or not."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from stoker.core.requests import ChatRequest, CompletionRequest
from stoker.runtime.generation import Generation
from stoker.runtime.messages import Load
from stoker.runtime.planning import Planner
from stoker.runtime.worker import Worker
from stoker.tokenizer import load_tokenizer


class Model:
    def __init__(self, load: Load) -> None:
        self.source = load.source
        self._load = load
        self._planner: Planner | None = None
        self._worker: Worker | None = None
        self._starting: asyncio.Task[Worker] | None = None

    @property
    def worker(self) -> Worker | None:
        return self._worker if self._worker and self._worker.alive else None

    @property
    def context(self) -> int | None:
        return self._worker.limits.context if self._worker else None

    async def planner(self) -> Planner:
        """The tokenizer and template, which need no worker."""
        if self._planner is None:
            self._planner = await asyncio.to_thread(lambda: Planner(*load_tokenizer(self.source)))
        return self._planner

    async def start(self) -> Worker:
        """Loads once, however many ask, and carries on if they hang up."""
        if worker := self.worker:
            return worker
        if self._starting is None or self._starting.done():
            self._starting = asyncio.create_task(self._start())
        return await asyncio.shield(self._starting)

    async def stop(self) -> None:
        if self._starting:
            self._starting.cancel()
            await asyncio.gather(self._starting, return_exceptions=True)
        if self._worker:
            await self._worker.stop()

    @asynccontextmanager
    async def generate(self, request: ChatRequest | CompletionRequest) -> AsyncIterator[Generation]:
        """Entering admits the request or raises. Leaving cancels whatever is left of it."""
        worker, planner = await self.start(), await self.planner()
        order = await asyncio.to_thread(planner.plan, request, worker.limits)
        inbox = worker.submit(order.jobs)
        try:
            yield Generation(self.source.id, order, inbox)
        finally:
            worker.cancel(order.jobs)

    async def _start(self) -> Worker:
        await self.planner()
        self._worker = await Worker.start(self._load)
        return self._worker

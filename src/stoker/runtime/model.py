"""One revision of a model that the server offers, loaded or not."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias

from stoker.chat.turn_ends import with_turn_ends
from stoker.core.backend import MAX_SEQUENCES, Limits
from stoker.core.engine import EngineStats
from stoker.core.errors import InvalidRequestError
from stoker.runtime.history import History
from stoker.runtime.offer import Offer
from stoker.runtime.planning import Planner
from stoker.runtime.revision import Revision, revision_of
from stoker.runtime.text_planning import TextPlanner
from stoker.runtime.waiting_room import WaitingRoom
from stoker.runtime.worker import Worker
from stoker.tokenizer import load_tokenizer

State: TypeAlias = Literal["unloaded", "loading", "ready", "stuck", "restarting"]


class Model:
    def __init__(self, offer: Offer, revision: Revision) -> None:
        self.offer = offer
        self.source = offer.source
        self.revision = revision
        self.offered = True
        self.history = History()
        self.queue = WaitingRoom()
        self.users = 0
        self.last_used = time.monotonic()
        self.loading: asyncio.Task[Worker] | None = None
        self._worker: Worker | None = None
        self._planner: Planner | None = None
        self._text_planner: TextPlanner | None = None
        self._reading = asyncio.Lock()
        self._unused = asyncio.Event()

    @property
    def worker(self) -> Worker | None:
        return self._worker if self._worker and self._worker.alive else None

    @worker.setter
    def worker(self, worker: Worker | None) -> None:
        self._worker = worker

    @property
    def context(self) -> int | None:
        """What it has or last had; before that, what it would have if memory allows."""
        if self._worker:
            return self._worker.limits.context
        return self.offer.options.context or self.source.context

    @property
    def state(self) -> State:
        if self.worker:
            return "stuck" if self.worker.stuck else "ready"
        if self.history.down:
            return "restarting"
        return "loading" if self.loading and not self.loading.done() else "unloaded"

    @property
    def stats(self) -> EngineStats:
        return self.worker.stats if self.worker else EngineStats()

    @property
    def running(self) -> int:
        return self.worker.running if self.worker else 0

    @property
    def waiting(self) -> int:
        """An encoder's requests all take turns, so they keep their places while they run."""
        return len(self.queue) - (0 if self.source.task == "generation" else self.running)

    @property
    def free_seats(self) -> int:
        """So many arrivals will not have to wait, and do not count against the queue."""
        if self.worker is None:
            return MAX_SEQUENCES
        limits, stats = self.worker.limits, self.worker.stats
        if not isinstance(limits, Limits):
            return MAX_SEQUENCES
        if not self.worker.busy:
            return limits.max_sequences
        return 0 if stats.waiting else limits.max_sequences - stats.running

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.users += 1
        try:
            yield
        finally:
            self.users -= 1
            self.last_used = time.monotonic()
            if not self.users:
                self._unused.set()

    async def until_unused(self) -> None:
        while self.users:
            self._unused.clear()
            await self._unused.wait()

    async def has_changed(self) -> bool:
        return await asyncio.to_thread(revision_of, self.source) != self.revision

    async def read_descriptions(self) -> frozenset[int]:
        """Done before the weights are loaded, as it is quicker to fail. Returns the end tokens."""
        if self.source.task == "generation":
            return (await self.planner()).card.end_tokens
        await self.text_planner()
        return frozenset()

    async def text_planner(self) -> TextPlanner:
        async with self._reading:
            if self._text_planner is None:
                self._text_planner = await asyncio.to_thread(TextPlanner, self.offer)
        return self._text_planner

    async def planner(self) -> Planner:
        """The tokenizer and template, which need no worker."""
        async with self._reading:
            if self._planner is None:
                self._planner = await asyncio.to_thread(self._read_planner)
        return self._planner

    async def chat_planner(self) -> Planner:
        planner = await self.planner()
        if self.source.go_template and not planner.card.templates:
            raise InvalidRequestError(
                f"{self.source.id} carries only Ollama's Go template, which Stoker cannot run. "
                "Give it a Jinja `template` in stoker.toml, or use /v1/completions.",
                param="model",
            )
        return planner

    def _read_planner(self) -> Planner:
        tokenizer, card = load_tokenizer(self.source)
        return Planner(tokenizer, with_turn_ends(self.offer.amend(card), tokenizer))

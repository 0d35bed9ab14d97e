"""Loads and unloads models within one memory budget.

Invariants:
- One model loads at a time, and once however many ask. It goes on if they hang up.
- What loaded workers may grow to, together with the claim of the one loading, is within the budget.
- A model with users is never unloaded. Of the others, the least recently used goes first.
"""

import asyncio
import logging
import time
from dataclasses import replace

from stoker.core.errors import OutOfMemoryError, gibibytes
from stoker.runtime.messages import Load
from stoker.runtime.model import Model
from stoker.runtime.turns import Turns
from stoker.runtime.worker import Worker

log = logging.getLogger(__name__)

_GENERATION_WEIGHT = 1.5
"""Someone is usually reading a reply as it is written, so it gets more of the cores' time."""


class Loader:
    def __init__(self, budget: int, turns: Turns) -> None:
        self._budget = budget
        self._turns = turns
        self._loaded: dict[Model, Worker] = {}
        self._changing = asyncio.Lock()
        self._tasks: set[asyncio.Task[Worker]] = set()

    async def load(self, model: Model, *, alone: bool) -> Worker:
        """`alone` says that no other language model is on offer to leave memory for."""
        if worker := model.worker:
            return worker
        if model.loading is None or model.loading.done():
            model.loading = asyncio.create_task(self._load(model, alone=alone))
            self._tasks.add(model.loading)
            model.loading.add_done_callback(self._forget)
        return await asyncio.shield(model.loading)

    async def unload_idle(self, seconds: float) -> None:
        async with self._changing:
            for model in self._idle():
                if not model.users and time.monotonic() - model.last_used >= seconds:
                    await self._unload(model)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(worker.stop() for worker in self._loaded.values()))

    async def _load(self, model: Model, *, alone: bool) -> Worker:
        await model.read_descriptions()
        async with self._changing:
            began = time.monotonic()
            free = self._free()
            options = replace(
                model.offer.options,
                memory=free + sum(self._loaded[idle].limits.memory for idle in self._idle()),
                spare_memory=free if alone else free // 2,
            )
            log.info("Loading %s", model.source.id)
            try:
                worker = await Worker.start(
                    Load(model.source, options, model.offer.engine), self._make_room
                )
            except OutOfMemoryError as error:
                raise self._with_holders(error) from None
            model.worker = self._loaded[model] = worker
            self._share_cores(model, worker)
            model.last_used = time.monotonic()
            log.info("Loaded %s in %.1f s", model.source.id, model.last_used - began)
            return worker

    def _share_cores(self, model: Model, worker: Worker) -> None:
        options = model.offer.options
        if (options.device or "cpu").lower() == "cpu":
            weight = _GENERATION_WEIGHT if model.source.task == "generation" else 1
            self._turns.join(worker, threads=options.threads, weight=weight)
            worker.on_activity = self._turns.reconsider

    async def _make_room(self, needed: int) -> None:
        while self._free() < needed:
            if not (idle := self._idle()):
                raise OutOfMemoryError(
                    f"It needs {gibibytes(needed)}, and {gibibytes(self._free())} is available."
                )
            await self._unload(idle[0])

    async def _unload(self, model: Model) -> None:
        log.info("Unloading %s", model.source.id)
        await self._loaded.pop(model).stop()

    def _free(self) -> int:
        self._loaded = {model: worker for model, worker in self._loaded.items() if worker.alive}
        return self._budget - sum(worker.limits.memory for worker in self._loaded.values())

    def _idle(self) -> list[Model]:
        return sorted(
            (model for model in self._loaded if not model.users), key=lambda model: model.last_used
        )

    def _with_holders(self, error: OutOfMemoryError) -> OutOfMemoryError:
        busy = ", ".join(
            f"{model.source.id} ({gibibytes(worker.limits.memory)})"
            for model, worker in self._loaded.items()
            if model.users
        )
        return (
            OutOfMemoryError(f"{error} Or try again later: memory is held by {busy}, in use.")
            if busy
            else error
        )

    def _forget(self, task: asyncio.Task[Worker]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Those who asked have heard of it, or have hung up.

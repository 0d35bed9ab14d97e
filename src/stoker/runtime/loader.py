"""Loads and unloads models within one memory budget.

Invariants:
- One model loads at a time, and once however many ask. The load goes on if they hang up.
- A worker claims memory when it loads, and its KV cache may be lent more. Claims and loans
  together are within the budget.
- Lent memory counts as free for a load, which takes it back. Nothing is lent during a load.
- A model with ordinary users is never unloaded. The low-priority requests of any other give way.
- A low-priority load that lacks memory which others hold gives way too.
- A worker that is lost is replaced, after a back-off that grows with each consecutive failure.
- A worker has the revision of its model, and ends once that model is retired and not in use.
- An adapter loads into its base's worker, and adds to that worker's claim. Idle adapters are
  unloaded before any idle model.
- A preset loads nothing but its base.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

from stoker.core.errors import (
    GaveWayError,
    OutOfMemoryError,
    ShuttingDownError,
    StokerError,
    WorkerLostError,
)
from stoker.runtime.adapter import Adapter
from stoker.runtime.derived import Preset
from stoker.runtime.kv_growth import lend, reclaim
from stoker.runtime.memory_budget import MemoryBudget
from stoker.runtime.messages import Load
from stoker.runtime.model import Model
from stoker.runtime.revision import ModelChangedError
from stoker.runtime.time_slicer import CpuTimeSlicer
from stoker.runtime.worker import MakeRoom, OnSpawn, Worker

log = logging.getLogger(__name__)

StartWorker: TypeAlias = Callable[[Load, MakeRoom, OnSpawn], Awaitable[Worker]]
"""Returns once the model is loaded. The worker calls `MakeRoom` before it takes its memory."""

_Result = TypeVar("_Result")
_LONGEST_HELD_SECONDS = 5
"""A request waits for a restart that is due within this time, and is refused otherwise."""
_GENERATION_WEIGHT = 1.5
"""Someone is usually reading a reply as it is written, so it gets more of the cores' time."""
_ADAPTERS_PART = 8
"""A base leaves its adapters room, up to one part in so many of the memory that is available."""


class Loader:
    def __init__(
        self,
        budget: int,
        time_slicer: CpuTimeSlicer,
        start_worker: StartWorker,
        idle_seconds: float | None,
    ) -> None:
        self._idle_seconds = idle_seconds or math.inf
        self._start_worker = start_worker
        self._closed = False
        self._budget = MemoryBudget(budget)
        self._time_slicer = time_slicer
        self.starting: dict[Model, Worker] = {}
        """The worker that is loading its model, and already takes memory."""
        self._retiring: dict[Model, asyncio.Task[None]] = {}
        self._changing = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def load(self, model: Model, *, alone: bool, low_priority: bool = False) -> Worker:
        """`alone` says that there is no other language model to leave memory for."""
        if worker := model.worker:
            return worker
        if self._closed:
            raise ShuttingDownError
        if low_priority and model.retired:  # Its unloading has not waited for this request.
            raise unloaded(model)
        if isinstance(model, Preset):
            worker = await self.load(model.base, alone=alone, low_priority=low_priority)
            model.worker = worker
            model.adapter_key = model.base.adapter_key
            return worker
        if model.history.wait > _LONGEST_HELD_SECONDS:
            raise _backing_off(model)
        if model.loading is None or model.loading.done():
            model.loading = self._begin(
                self._attempt(model, alone=alone, low_priority=low_priority)
            )
        loading = model.loading
        with nullcontext() if low_priority else self._time_slicer.ordinary_work():
            await asyncio.wait([loading])
        if loading.cancelled():
            raise ShuttingDownError
        # The load that it has waited for may have had the other priority.
        if not low_priority and isinstance(loading.exception(), GaveWayError):
            return await self.load(model, alone=alone)
        with self._giving_way(model, low_priority=low_priority):
            return loading.result()

    async def unload(self, model: Model) -> None:
        """Ends the worker that runs it: at once, or else when its ordinary requests end."""
        if loading := (host := model.host).loading:
            await asyncio.wait([loading])
        if host.worker:
            host.keep_alive = 0
            await self.unload_expired()

    async def unload_expired(self) -> None:
        if not any(map(self._has_expired, self._budget.evictable())):
            return
        async with self._changing:
            for model in self._budget.evictable():
                if self._has_expired(model):
                    await self._unload(model)

    def seconds_left(self, model: Model) -> float:
        """Until it is unloaded, if nobody uses it meanwhile. Infinite if it stays."""
        keep_alive = model.host.keep_alive
        allowed = self._idle_seconds if keep_alive is None else keep_alive
        used = model if isinstance(model, Adapter) else model.host
        is_in_use = used.users or used.low_priority_users
        return max(allowed - (0 if is_in_use else time.monotonic() - used.last_used), 0)

    def retire(self, model: Model) -> None:
        """For a model that was removed or replaced. Its ordinary requests finish first."""

        async def unload() -> None:
            await model.until_unused()
            if model.loading:
                await asyncio.wait([model.loading])
            async with self._changing:
                if model in self._budget.workers or model in self._budget.adapters:
                    await self._unload(model)

        model.retired = True
        self._retiring[model] = task = self._begin(unload())
        task.add_done_callback(lambda _: self._retiring.pop(model))

    async def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(worker.stop() for worker in self._budget.workers.values()))

    @property
    def pids(self) -> list[int]:
        workers = (*self._budget.workers.values(), *self.starting.values())
        return [worker.pid for worker in workers if worker.alive]

    async def _attempt(self, model: Model, *, alone: bool, low_priority: bool) -> Worker:
        with self._giving_way(model, low_priority=low_priority):
            if isinstance(model, Adapter):
                return await self._load_adapter(model, alone=alone, low_priority=low_priority)
            return await self._load_when_due(model, alone=alone, low_priority=low_priority)

    @contextmanager
    def _giving_way(self, model: Model, *, low_priority: bool) -> Iterator[None]:
        """To a low-priority request, memory that others hold is only a reason to wait."""
        holders = self._budget.holders(model) if low_priority else []
        try:
            yield
        except OutOfMemoryError:
            if not (low_priority and (holders := self._budget.holders(model) or holders)):
                raise
            names = ", ".join(each.source.id for each in holders)
            raise GaveWayError(f"{model.source.id} waits for memory held by {names}.") from None

    async def _load_when_due(self, model: Model, *, alone: bool, low_priority: bool) -> Worker:
        await asyncio.sleep(model.history.wait)
        try:
            return await self._load(model, alone=alone, low_priority=low_priority)
        except (OutOfMemoryError, ModelChangedError):
            model.history.down = None  # Restarting would not help, so it waits for a request.
            raise
        except Exception as error:
            if not model.history.down:
                raise
            self._note_failure(model, str(error), lived=0)
            raise _backing_off(model) from None

    def _replace(self, model: Model, reason: str, *, since: float, alone: bool) -> None:
        async def restart() -> None:
            while not model.retired and model.state == "restarting":
                await asyncio.sleep(model.history.wait)
                with suppress(StokerError):
                    await self.load(model, alone=alone)

        if not (model.retired or self._closed or model.worker):
            self._note_failure(model, reason, lived=time.monotonic() - since)
            self._begin(restart())

    def _note_failure(self, model: Model, reason: str, *, lived: float) -> None:
        model.history.note_failure(reason, lived=lived)
        wait = model.history.wait
        log.warning("%s failed, and restarts in %.0f s. %s", model.source.id, wait, reason)

    async def _load(self, model: Model, *, alone: bool, low_priority: bool) -> Worker:
        async def claim(needed: int) -> None:
            model.last_claim = needed
            await self._make_room(needed, low_priority=low_priority)

        def note_spawn(worker: Worker) -> None:
            self.starting[model] = worker

        await _refuse_changed(model)
        end_tokens = await model.read_descriptions()
        await self._wait_for_predecessor(model, alone=alone)
        async with self._changing:
            if low_priority and self._budget.holders(model):
                # A job asks again and again, and starting a worker in vain would slow people down.
                self._budget.require(model.last_claim, low_priority=True)
            began = time.monotonic()
            available = self._budget.available()
            model.last_claim = 0
            for_adapters = min(model.adapters_memory, available // _ADAPTERS_PART)
            options = replace(
                model.config.options,
                memory=available - for_adapters,
                spare_memory=max(self._budget.spare(alone=alone) - model.adapters_memory, 0),
            )
            log.info("Loading %s", model.source.id)
            load = Load(model.source, options, model.config.engine, end_tokens, model.config.draft)
            try:
                worker = await self._start_worker(load, claim, note_spawn)
            except OutOfMemoryError as error:
                # A worker that is offered too little makes no claim.
                model.last_claim = model.last_claim or available + 1
                raise self._budget.with_holders(error) from None
            finally:
                self.starting.pop(model, None)
            self._budget.workers[model] = worker
            try:
                await _refuse_changed(model)
            except ModelChangedError:
                await self._unload(model)
                raise
            model.worker = worker
            self._share_cores(model, worker)
            model.last_used = ready = time.monotonic()
            model.history.note_load(ready - began)
            worker.on_lost = lambda reason: self._replace(model, reason, since=ready, alone=alone)
            worker.on_growth_wanted = lambda wanted: self._lend(worker, wanted)
            log.info("Loaded %s in %.1f s", model.source.id, ready - began)
            return worker

    async def _load_adapter(self, adapter: Adapter, *, alone: bool, low_priority: bool) -> Worker:
        # Or its base might be unloaded to make room for it.
        with adapter.in_use(low_priority=low_priority):
            await _refuse_changed(adapter)
            await adapter.read_descriptions()
            worker = await self.load(adapter.host, alone=alone, low_priority=low_priority)
            async with self._changing:
                if low_priority and not worker.alive:
                    raise unloaded(adapter.host)
                try:
                    await self._make_room(adapter.memory, low_priority=low_priority)
                except OutOfMemoryError as error:
                    reason = f"Cannot load {adapter.source.id}. {error} Raise --memory."
                    raise self._budget.with_holders(OutOfMemoryError(reason)) from None
                key = await worker.load_adapter(adapter.source)
                if await adapter.has_changed():
                    worker.unload_adapter(key)
                    raise ModelChangedError(adapter.source.id)
                adapter.worker, adapter.adapter_key = worker, key
                self._budget.adapters.add(adapter)
                _add_to_claim(worker, adapter.memory)
        log.info("Loaded %s over %s", adapter.source.id, adapter.host.source.id)
        return worker

    async def _wait_for_predecessor(self, model: Model, *, alone: bool) -> None:
        """Beside its earlier revision, a model might not fit, or get a smaller KV cache."""
        for earlier, retiring in list(self._retiring.items()):
            worker = earlier.worker if earlier.source.id == model.source.id else None
            if worker and worker.limits.memory > self._budget.spare(alone=alone):
                await asyncio.wait([retiring])

    def _share_cores(self, model: Model, worker: Worker) -> None:
        options = model.config.options
        if options.on_cpu:
            weight = _GENERATION_WEIGHT if model.source.task == "generation" else 1
            self._time_slicer.join(worker, threads=options.threads, weight=weight)
            worker.router.on_activity = self._time_slicer.reconsider

    async def _make_room(self, needed: int, *, low_priority: bool) -> None:
        budget = self._budget
        while budget.unclaimed() < needed:
            budget.require(needed, low_priority=low_priority)
            await self._unload(budget.evictable(low_priority=low_priority)[0])
        workers = budget.workers
        least_used_first = sorted(workers, key=lambda model: (model.users, model.last_used))
        await reclaim([workers[model] for model in least_used_first], needed - budget.free())

    def _lend(self, worker: Worker, wanted: int) -> None:
        if not self._changing.locked():
            lend(worker, wanted, self._budget.free())

    async def _unload(self, model: Model) -> None:
        log.info("Unloading %s", model.source.id)
        if not isinstance(model, Adapter):
            model.keep_alive = None
            stopping = self._budget.workers.pop(model)
            stopping.router.give_way(partial(unloaded, model))
            await stopping.stop()
            return
        self._budget.adapters.discard(model)
        if worker := model.worker:
            model.worker = None
            worker.router.give_way(partial(unloaded, model), model.adapter_key)
            worker.unload_adapter(model.adapter_key)
            _add_to_claim(worker, -model.memory)

    def _has_expired(self, model: Model) -> bool:
        return not (model.users or self.seconds_left(model))

    def _begin(self, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Marks it as retrieved, since all who waited for it may have hung up.


def unloaded(model: Model) -> GaveWayError:
    return GaveWayError(f"{model.source.id} was unloaded while only low-priority requests used it.")


def _add_to_claim(worker: Worker, memory: int) -> None:
    worker.limits = replace(worker.limits, memory=worker.limits.memory + memory)


async def _refuse_changed(model: Model) -> None:
    if await model.has_changed():
        raise ModelChangedError(model.source.id)


def _backing_off(model: Model) -> WorkerLostError:
    seconds = math.ceil(model.history.wait)
    error = WorkerLostError(
        f"The worker of {model.source.id} keeps failing, and restarts in {seconds} s. "
        f"{model.history.down}"
    )
    error.retry_after = seconds
    return error

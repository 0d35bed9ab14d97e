"""Keeps a model full of lines from the store, and writes their results back.

Each round is one transaction: save the results, renew the leases, lease more lines.

Invariants:
- A result is held until a round has saved it. While rounds fail, as on a full disk, no line is
  begun, so what is held is bounded and nothing is lost.
- A line that is neither running nor held loses its lease in the next round, and one that has lost
  its lease, as by a cancellation, is stopped.
- Models take turns, and a turn's lines end before the next begins, as the two may not both fit.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stoker.core.backend import MAX_SEQUENCES
from stoker.core.errors import ModelNotFoundError, StokerError
from stoker.core.jobs import UNFINISHED, Batch
from stoker.dialects.batches.lines import LineError
from stoker.dialects.wire import new_id
from stoker.runtime.registry import Registry
from stoker.server.jobs.answering import Answerer, failure
from stoker.server.jobs.lookout import watch_for_models
from stoker.server.jobs.setbacks import Setbacks
from stoker.server.observing import log_bug
from stoker.server.store import Store, StoreError
from stoker.server.store.records import Line, LineKey, Result

if TYPE_CHECKING:
    from stoker.server.store.database import Transaction

log = logging.getLogger(__name__)

LEASE_SECONDS = 10.0
POLL_SECONDS = 1.0
"""The longest time between rounds, and so how soon other servers' jobs are noticed."""
_GATHER_SECONDS = 0.05
"""Lines that end within this time are saved in one round."""
_IN_FLIGHT = MAX_SEQUENCES * 3 // 2
"""Enough that some always wait in the engine, to take a place as soon as it is free."""
_FEWEST_TAKEN = MAX_SEQUENCES // 4
"""Jobs take turns in runs of at least so many lines, which share their prefix."""
_IN_FLIGHT_BYTES = 2**26
_MODEL_TURN_SECONDS = 120
_CANCELLED = LineError("batch_cancelled", "The batch was cancelled before this request was run.")
_EXPIRED = LineError(
    "batch_expired",
    "Its time ran out before this request was run. Send it again, in a batch with a longer "
    "completion_window.",
)


@dataclass(frozen=True, slots=True)
class _Wanted:
    choices: list[list[str]] = field(default_factory=list)
    """Lists of models. The first for which there are lines is used."""
    count: int = 0
    most_bytes: int = 0
    unless: list[str] = field(default_factory=list)
    """None is taken while one of these models has lines."""


@dataclass(frozen=True, slots=True)
class _Round:
    ended: list[str]
    kept: set[LineKey]
    taken: list[Line]
    has_leftovers: bool


class Runner:
    def __init__(self, store: Store, registry: Registry, answerer: Answerer) -> None:
        self._store = store
        self._registry = registry
        self._answerer = answerer
        self._holder = new_id("runner_")
        self._setbacks = Setbacks()
        self._running: dict[LineKey, tuple[Line, asyncio.Task[None]]] = {}
        self._results: list[Result] = []
        self._has_leases = False
        self._woken = asyncio.Event()
        self._stopping = False
        self._model, self._model_since = "", -math.inf
        self._store_fault: StoreError | None = None

    @property
    def in_flight(self) -> int:
        return len(self._running)

    def wake(self) -> None:
        self._woken.set()

    def pause_of(self, batch: Batch) -> StokerError | None:
        """What keeps this server from going on with it."""
        if batch.status not in UNFINISHED:
            return None
        if self._store_fault:
            return _store_pause(self._store_fault)
        served = self._served()
        reasons = (
            self._setbacks.reason(model) if model in served else _not_served(model)
            for model in batch.models
        )
        return next(filter(None, reasons), None)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """At the end it saves what is finished, and leaves the rest for any server to take."""
        rounds = asyncio.create_task(self._run())
        watching = asyncio.create_task(watch_for_models(self._store, self._registry))
        try:
            yield
        finally:
            watching.cancel()
            self._stopping = True
            self.wake()
            await rounds

    async def _run(self) -> None:
        while not self._stopping:
            self._woken.clear()
            await self._try_round(self._wanted())
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), POLL_SECONDS)
            await asyncio.sleep(_GATHER_SECONDS)
        if stopped := [self._stop(key) for key in list(self._running)]:
            await asyncio.wait(stopped)
        if self._has_leases or self._results:
            await self._try_round(_Wanted())

    async def _try_round(self, wanted: _Wanted) -> None:
        try:
            if self._has_leases or self._results or await self._has_work(wanted):
                await self._round(wanted)
            self._store_fault = None
        except StoreError as error:
            self._store_fault = error
        except Exception as error:
            log_bug("A round of jobs", error)

    async def _has_work(self, wanted: _Wanted) -> bool:
        models = wanted.choices[-1] if wanted.choices else []
        return bool(await self._store.read(lambda store: store.leases.has_work(models)))

    async def _round(self, wanted: _Wanted) -> None:
        results, running = list(self._results), set(self._running)
        self._has_leases = True  # A commit can succeed though its reply is lost.
        done = await self._store.write(
            lambda store: self._exchange(store, results, running, wanted)
        )
        del self._results[: len(results)]
        self._has_leases = bool(done.kept or done.taken)
        for job_id in done.ended:
            log.info("The job %s has ended.", job_id)
        taken = {line.key: line for line in done.taken}
        for key in (running & self._running.keys()) - done.kept - taken.keys():
            self._stop(key)
        for key in (key for key in taken if key not in running):
            self._start(taken[key])
        if done.has_leftovers:
            self.wake()

    def _exchange(
        self, store: "Transaction", results: list[Result], running: set[LineKey], wanted: _Wanted
    ) -> _Round:
        """In the store's thread."""
        ended = store.jobs.finish(results)
        left, cancelled = store.leases.leftovers()
        failures = [failure(line, _CANCELLED if cancelled else _EXPIRED) for line in left]
        ended += store.jobs.finish(failures)
        kept = store.leases.renew(self._holder, running, LEASE_SECONDS)
        is_draining = bool(wanted.unless) and store.leases.has_work(wanted.unless)
        attempts = (
            store.leases.take(self._holder, models, wanted.count, wanted.most_bytes, LEASE_SECONDS)
            for models in ([] if is_draining else wanted.choices)
        )
        return _Round(ended, kept, next(filter(None, attempts), []), bool(left))

    def _wanted(self) -> _Wanted:
        most, fewest = (1, 1) if self._setbacks.one_at_a_time else (_IN_FLIGHT, _FEWEST_TAKEN)
        count = most - len(self._running)
        room = _IN_FLIGHT_BYTES - sum(len(line.request) for line, _ in self._running.values())
        models = self._setbacks.usable(self._served())
        if count < fewest or not models:
            return _Wanted()
        others = [model for model in models if model != self._model]
        if time.monotonic() < self._model_since + _MODEL_TURN_SECONDS:
            current = [model for model in models if model == self._model]
            return _Wanted([current, models], count, room)
        return _Wanted([others, models], count, room, unless=others if self._running else [])

    def _served(self) -> list[str]:
        return [model.source.id for model in self._registry.models]

    def _start(self, line: Line) -> None:
        now = time.monotonic()
        if line.model != self._model or now >= self._model_since + _MODEL_TURN_SECONDS:
            self._model, self._model_since = line.model, now
        alone = self._setbacks.one_at_a_time and not self._running
        self._running[line.key] = line, asyncio.create_task(self._answer(line, alone=alone))

    def _stop(self, key: LineKey) -> asyncio.Task[None]:
        _, task = self._running.pop(key)
        task.cancel()
        return task

    async def _answer(self, line: Line, *, alone: bool) -> None:
        result: Result | None
        try:
            result = await self._answerer.answer(line)
        except StokerError as error:
            again = self._setbacks.should_retry(line, error, alone=alone)
            result = None if again else failure(line, error)
        except Exception as error:
            log_bug(f"Line {line.key.number} of {line.key.job_id}", error)
            message = "Stoker failed on this request. The server's log has the details."
            result = failure(line, StokerError(message))
        del self._running[line.key]
        if result:
            self._setbacks.note_end(line)
            self._results.append(result)
        self.wake()


def _store_pause(fault: StoreError) -> StokerError:
    """The fault's own cure, another store, would leave the batch behind."""
    pause = StokerError(
        f"The server cannot write to its store: {fault.reason}. The batch goes on once that is "
        "mended."
    )
    pause.code = fault.code
    return pause


def _not_served(model: str) -> ModelNotFoundError:
    return ModelNotFoundError(f"The batch waits for a server that serves {model}.")

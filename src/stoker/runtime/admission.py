"""The server's side of admission: who may wait for a model, and for how long.

The engine's scheduler decides who leaves the queue next.

Invariants:
- A request holds a place in its model's queue from its arrival until the engine admits it. An
  encoder runs all its requests together, so they hold their places until they finish.
- A queue has `max_queue` places, and one more for each request that could be admitted at once.
- An arrival at a full queue is refused, unless it displaces a request by the rule of fairness.
- Low-priority requests have no part in this. They wait in the worker, for as long as it takes.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from stoker.core.backend import MAX_SEQUENCES, Limits
from stoker.core.errors import StokerError
from stoker.core.fairness import displaced_by
from stoker.runtime.model import Model
from stoker.runtime.recordings import MAX_RECORDINGS


class QueueFullError(StokerError):
    status = 429
    code = "queue_full"
    retry_after = 2

    def __init__(self) -> None:
        super().__init__(
            "Too many requests are waiting for this model. Try again shortly, send fewer at once, "
            "or start Stoker with a larger --max-queue."
        )


class QueueTimeoutError(StokerError):
    status = 429
    code = "queue_timeout"
    retry_after = 10

    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"The model was busy with other requests for {seconds:g} s. Try again later, or start "
            "Stoker with a longer --queue-timeout."
        )


@dataclass(eq=False, slots=True)
class Place:
    owner: str
    timeout: asyncio.Timeout
    displaced: bool = False


class Admission:
    def __init__(self, max_queue: int, queue_seconds: float) -> None:
        self._max_queue = max_queue
        self._queue_seconds = queue_seconds
        self._queues: WeakKeyDictionary[Model, list[Place]] = WeakKeyDictionary()
        """Each is oldest first."""

    def waiting(self, model: Model) -> int:
        held = len(self._queues.get(model, ()))
        return held - model.running if model.source.task in ("embedding", "rerank") else held

    def would_refuse(self, model: Model, owner: str) -> bool:
        return self._is_full(model) and not displaced_by(owner, self._queues.get(model, ()))

    @asynccontextmanager
    async def enqueue(self, model: Model, owner: str) -> AsyncIterator[Place]:
        """Raises a 429 if the queue is full, or cancels its body with one if the wait is ended."""
        queue = self._queues.setdefault(model, [])
        if self._is_full(model):
            _displace(queue, owner)
        place = Place(owner, asyncio.timeout(None))
        try:
            async with place.timeout:
                queue.append(place)
                yield place
        except TimeoutError:
            if not place.timeout.expired():
                raise
            if place.displaced:
                raise QueueFullError from None
            raise QueueTimeoutError(self._queue_seconds) from None
        finally:
            if not place.displaced:
                queue.remove(place)

    def start_timeout(self, place: Place) -> None:
        """Separate from `enqueue`, so that the time a model takes to load does not count."""
        if not place.displaced:
            place.timeout.reschedule(asyncio.get_running_loop().time() + self._queue_seconds)

    def _is_full(self, model: Model) -> bool:
        return len(self._queues.get(model, ())) >= self._max_queue + _admissible(model)


def _admissible(model: Model) -> int:
    """How many more requests the engine could admit at once."""
    if model.source.task == "transcription":
        return MAX_RECORDINGS - model.running
    worker = model.worker
    if worker is None or not isinstance(worker.limits, Limits):
        return MAX_SEQUENCES
    if not worker.has_ordinary_work:
        return worker.limits.max_sequences
    return 0 if model.stats.waiting else worker.limits.max_sequences - model.stats.running


def _displace(queue: list[Place], owner: str) -> None:
    victim = displaced_by(owner, queue)
    if victim is None:
        raise QueueFullError
    queue.remove(victim)
    victim.displaced = True
    if not victim.timeout.expired():
        victim.timeout.reschedule(0)  # Cancels the victim's request.

"""The bounds on one model's queue. The engine decides who leaves it next.

Invariants:
- A request holds a place from its arrival until the worker takes it up.
- When all places are held, a key with fewer takes the newest of the key with the most.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from stoker.core.errors import StokerError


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
    alarm: asyncio.Timeout
    patience: float | None = None
    taken_away: bool = False

    def limit(self, seconds: float) -> None:
        """Starts the clock, which does not run while a model loads."""
        if not self.taken_away:
            self.patience = seconds
            self.alarm.reschedule(asyncio.get_running_loop().time() + seconds)


class WaitingRoom:
    def __init__(self) -> None:
        self._places: list[Place] = []  # Oldest first.

    def __len__(self) -> int:
        return len(self._places)

    @asynccontextmanager
    async def place(self, owner: str, size: int) -> AsyncIterator[Place]:
        """Interrupts its block with a 429 if the place is lost."""
        if len(self._places) >= size:
            self._make_way_for(owner)
        place = Place(owner, asyncio.timeout(None))
        try:
            async with place.alarm:
                self._places.append(place)
                yield place
        except TimeoutError:
            if not place.alarm.expired():
                raise
            if place.taken_away or place.patience is None:
                raise QueueFullError from None
            raise QueueTimeoutError(place.patience) from None
        finally:
            if not place.taken_away:
                self._places.remove(place)

    def _make_way_for(self, owner: str) -> None:
        held = Counter(place.owner for place in self._places)
        greediest = max(held, key=held.__getitem__, default=owner)
        if held[greediest] <= held[owner] + 1:
            raise QueueFullError
        newest = next(place for place in reversed(self._places) if place.owner == greediest)
        self._places.remove(newest)
        newest.taken_away = True
        if not newest.alarm.expired():
            newest.alarm.reschedule(0)

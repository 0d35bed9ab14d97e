"""Which recordings a speech model works on, and which wait.

Each that is admitted holds a window in memory, and slows the others. So only some are, and the
rest wait in the model's queue, from which API keys are admitted by the rule of fairness.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from stoker.core.fairness import RequestQueue

MAX_RECORDINGS = 16


@dataclass(eq=False, slots=True)
class _Entry:
    owner: str
    admitted: asyncio.Event = field(default_factory=asyncio.Event)


class Recordings:
    def __init__(self) -> None:
        self._running: list[_Entry] = []
        self._waiting: RequestQueue[_Entry] = RequestQueue()

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @contextmanager
    def join(self, owner: str) -> Iterator[asyncio.Event]:
        """The event is set once the recording is admitted."""
        self._waiting.append(entry := _Entry(owner))
        self._admit()
        try:
            yield entry.admitted
        finally:
            (self._waiting if entry in self._waiting else self._running).remove(entry)
            self._admit()

    def _admit(self) -> None:
        while self._waiting and self.running < MAX_RECORDINGS:
            self._waiting.remove(entry := self._waiting.peek(self._running))
            self._running.append(entry)
            entry.admitted.set()

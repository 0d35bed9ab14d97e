"""Time-slices the cores among workers whose threads would otherwise compete for them.

A kernel's threads spin while they wait for each other, so two workers on the same cores get far
less than half of their speed each. Time slicing gives each its share, at full efficiency.

Invariants:
- A worker with only low-priority work is paused while there is ordinary work. That holds even if
  the cores would suffice, since they share the memory's bandwidth.
- While the other busy workers' threads fit the cores, none of them is paused. Nor is an idle
  worker, so a new request starts at once.
- Otherwise those who have had the least time run, and the others pause after their current step.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

_SLICE_SECONDS = 0.1
_LONGEST_HANDOVER_SECONDS = 2.0
"""A worker that is stuck in a step must not hold up the others."""


class Pausable(Protocol):
    @property
    def alive(self) -> bool: ...

    @property
    def busy(self) -> bool: ...

    @property
    def has_ordinary_work(self) -> bool: ...

    async def pause(self) -> None:
        """Returns once it has stopped computing."""

    def resume(self) -> None: ...


@dataclass(slots=True)
class _Account:
    threads: int
    weight: float
    used: float = 0.0


class CpuTimeSlicer:
    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._accounts: dict[Pausable, _Account] = {}
        self._changed = asyncio.Event()
        self._running: list[Pausable] = []
        self._since = 0.0
        self._other_work = 0

    def join(self, worker: Pausable, *, threads: int, weight: float) -> None:
        least = min((account.used for account in self._accounts.values()), default=0.0)
        self._accounts[worker] = _Account(threads, weight, least)

    def reconsider(self) -> None:
        """To be called whenever a worker becomes busy or idle, or its priority changes."""
        self._changed.set()

    @contextmanager
    def ordinary_work(self) -> Iterator[None]:
        """For work that no worker here reports, such as loading one."""
        self._other_work += 1
        self.reconsider()
        try:
            yield
        finally:
            self._other_work -= 1
            self.reconsider()

    async def run(self) -> None:
        while True:
            self._changed.clear()
            self._accounts = {each: held for each, held in self._accounts.items() if each.alive}
            chosen, waiting = self._choose()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_HANDOVER_SECONDS):
                    await asyncio.gather(*(worker.pause() for worker in waiting))
            self._charge()
            self._running = chosen if waiting else []
            for worker in self._accounts.keys() - waiting:
                worker.resume()
            with suppress(TimeoutError):
                async with asyncio.timeout(_SLICE_SECONDS if waiting else None):
                    await self._changed.wait()
            self._charge()

    def _choose(self) -> tuple[list[Pausable], list[Pausable]]:
        busy = [worker for worker in self._accounts if worker.busy]
        ordinary = [worker for worker in busy if worker.has_ordinary_work]
        contenders = ordinary if ordinary or self._other_work else busy
        chosen: list[Pausable] = []
        free = self._cores
        for worker in sorted(contenders, key=lambda each: self._accounts[each].used):
            if self._accounts[worker].threads > free and chosen:
                break
            chosen.append(worker)
            free -= self._accounts[worker].threads
        self._limit_credit(contenders)
        return chosen, [worker for worker in busy if worker not in chosen]

    def _limit_credit(self, contenders: list[Pausable]) -> None:
        """Any other worker builds up credit for one time slice at the most."""
        least = min((self._accounts[worker].used for worker in contenders), default=0.0)
        for worker, account in self._accounts.items():
            if worker not in contenders:
                account.used = max(account.used, least - _SLICE_SECONDS)

    def _charge(self) -> None:
        elapsed = asyncio.get_running_loop().time() - self._since
        self._since += elapsed
        for worker in self._running:
            if account := self._accounts.get(worker):
                account.used += elapsed / account.weight

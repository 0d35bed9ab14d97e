"""Texts of all waiting requests, batched by length.

Invariants:
- Requests take turns to lead a batch, and one that arrives goes before the one that has just led.
  So a query waits for one batch of a bulk upload, not for the upload.
- A batch holds the leader's longest text, and others only if they are nearly as long.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np

from stoker.core.encoder import Encoder, Text, Vectors
from stoker.core.jobs import EngineStats

_MOST_PADDING = 0.1
_FREE_PADDING = 8
"""This many tokens cost less than another call would."""


class _Job:
    def __init__(self, texts: Sequence[Text], width: int) -> None:
        self.texts = texts
        self.vectors: Vectors = np.empty((len(texts), width), np.float32)
        self.waiting = sorted(range(len(texts)), key=self.length)

    def length(self, index: int) -> int:
        return len(self.texts[index].tokens)

    def take(self, shortest: float, longest: int, count: int) -> list[int]:
        end = bisect_right(self.waiting, longest, key=self.length)
        start = max(bisect_left(self.waiting, shortest, key=self.length), end - count)
        taken = self.waiting[start:end]
        del self.waiting[start:end]
        return taken


class Batcher:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._jobs: dict[int, _Job] = {}
        self._leader: int | None = None

    @property
    def idle(self) -> bool:
        return not self._jobs

    @property
    def stats(self) -> EngineStats:
        return EngineStats(running=len(self._jobs))

    def submit(self, job_id: int, texts: Sequence[Text]) -> None:
        self._jobs[job_id] = _Job(texts, self._encoder.limits.width)

    def cancel(self, job_id: int) -> None:
        self._jobs.pop(job_id, None)

    def step(self) -> dict[int, Vectors]:
        """Runs one batch, and returns the vectors of each job that it completed."""
        if self.idle:
            return {}
        batch = self._plan()
        vectors = self._encoder.encode([job.texts[index] for job, index in batch])
        for (job, index), vector in zip(batch, vectors, strict=True):
            job.vectors[index] = vector
        done = [job_id for job_id, job in self._jobs.items() if not job.waiting]
        return {job_id: self._jobs.pop(job_id).vectors for job_id in done}

    def _plan(self) -> list[tuple[_Job, int]]:
        if self._leader in self._jobs:
            self._jobs[self._leader] = self._jobs.pop(self._leader)
        self._leader, leader = next(iter(self._jobs.items()))
        longest = leader.length(leader.waiting[-1])
        shortest = longest - max(longest * _MOST_PADDING, _FREE_PADDING)
        limits = self._encoder.limits
        size = max(min(limits.batch_tokens // longest, limits.batch_texts), 1)
        batch: list[tuple[_Job, int]] = []
        for job in self._jobs.values():
            batch += [(job, index) for index in job.take(shortest, longest, size - len(batch))]
            if len(batch) == size:
                break
        return batch

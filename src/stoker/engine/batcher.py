"""Texts of all waiting requests, batched by length.

Invariants:
- Requests take turns as the anchor, which comes first in a batch. A new request comes before
  the last anchor, so a query waits for one batch of a bulk upload, not for the upload.
- A batch holds the anchor's longest text. If the encoder pads, others join only if they are nearly
  as long. If not, any that fit do.
- Low-priority texts wait while there is any other, and never share a batch with one.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from stoker.core.encoder import Encoder, EncoderOutput, Text
from stoker.core.engine import EngineStats

_MOST_PADDING = 0.1
_FREE_PADDING = 16
"""This many tokens cost less than another call would."""


class _Request:
    def __init__(self, texts: Sequence[Text], *, low_priority: bool) -> None:
        self.texts = texts
        self.low_priority = low_priority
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
        self._requests: dict[int, _Request] = {}
        self._anchor: int | None = None

    @property
    def idle(self) -> bool:
        return not self._requests

    @property
    def stats(self) -> EngineStats:
        return EngineStats(running=len(self._ordinary()))

    def submit(self, request_id: int, texts: Sequence[Text], *, low_priority: bool = False) -> None:
        self._requests[request_id] = _Request(texts, low_priority=low_priority)

    def cancel(self, request_id: int) -> None:
        self._requests.pop(request_id, None)

    def step(self) -> list[EncoderOutput]:
        """Runs one batch."""
        if self.idle:
            return []
        batch = self._plan()
        texts = [
            self._requests[request].texts[index] for request in batch for index in batch[request]
        ]
        vectors = self._encoder.encode(texts)
        results = []
        for request, indices in batch.items():
            own, vectors = vectors[: len(indices)].copy(), vectors[len(indices) :]
            results.append(
                EncoderOutput(request, indices, own, last=not self._requests[request].waiting)
            )
            if results[-1].last:
                del self._requests[request]
        return results

    def _plan(self) -> dict[int, list[int]]:
        """Which texts of which requests."""
        if self._anchor in self._requests:
            self._requests[self._anchor] = self._requests.pop(self._anchor)
        requests = self._ordinary() or self._requests
        self._anchor, anchor = next(iter(requests.items()))
        longest = anchor.length(anchor.waiting[-1])
        plan = self._padded if self._encoder.limits.padded else self._packed
        return plan(requests, longest)

    def _ordinary(self) -> dict[int, _Request]:
        return {key: each for key, each in self._requests.items() if not each.low_priority}

    def _packed(self, requests: dict[int, _Request], longest: int) -> dict[int, list[int]]:
        limits = self._encoder.limits
        tokens, texts = max(limits.batch_tokens, longest), limits.batch_texts
        batch: dict[int, list[int]] = {}
        for request_id, request in requests.items():
            while texts and (taken := request.take(0, tokens, 1)):
                batch.setdefault(request_id, []).extend(taken)
                tokens, texts = tokens - request.length(*taken), texts - 1
        return batch

    def _padded(self, requests: dict[int, _Request], longest: int) -> dict[int, list[int]]:
        shortest = longest - max(longest * _MOST_PADDING, _FREE_PADDING)
        limits = self._encoder.limits
        max_texts = max(min(limits.batch_tokens // longest, limits.batch_texts), 1)
        batch = {}
        for request_id, request in requests.items():
            if max_texts and (indices := request.take(shortest, longest, max_texts)):
                batch[request_id] = indices
                max_texts -= len(indices)
        return batch

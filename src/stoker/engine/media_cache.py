"""Encodes the spans of prompts that stand for images, a little in each step, and keeps the results.

A span is encoded only once a sequence has reached it, so never if a cached prefix covers it.

Invariants:
- One span is encoded at a time, and goes on for as long as some sequence waits for it.
- A result is not evicted while it is the next span of a running sequence. Such a sequence waits
  for nothing, so room for another always comes.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import TypeAlias

from stoker.core.backend import Backend, Embeddings, Encoding, MediaEncoder
from stoker.core.images import MediaSpan
from stoker.engine.sequence import Sequence

_Key: TypeAlias = tuple[str, bytes]
"""With the salt, or how quick an answer is would tell what others have sent."""


class MediaCache:
    def __init__(self, backend: Backend, clock: Callable[[], float]) -> None:
        self._backend, self._clock = backend, clock
        self._results: OrderedDict[_Key, Embeddings] = OrderedDict()
        """The least recently used first."""
        self._under_way: tuple[_Key, Encoding] | None = None
        self.begun = 0
        """How many spans it has started on."""

    def encoded_until(self, sequence: Sequence) -> int:
        """How far it can be computed now."""
        lacking = (
            each for each in sequence.spans_left if _key(sequence, each) not in self._results
        )
        return next((max(each.start, sequence.computed) for each in lacking), len(sequence.tokens))

    def is_waiting(self, sequence: Sequence) -> bool:
        return self.encoded_until(sequence) == sequence.computed

    def embeddings(self, sequence: Sequence, end: int) -> dict[int, Embeddings]:
        """For its next chunk, which ends there."""
        keys = {
            each.start: _key(sequence, each) for each in sequence.spans_left if each.start < end
        }
        for key in keys.values():
            self._results.move_to_end(key)
        return {start: self._results[key] for start, key in keys.items()}

    def choose(self, waiting: list[Sequence], running: list[Sequence]) -> Sequence | None:
        """The one whose span is under way, or else the first, if there is room."""
        for sequence in waiting:
            if self._under_way and self._under_way[0] == _next_key(sequence):
                return sequence
        in_use = sum(len(self._results[key]) for key in self._in_use(running))
        has_room = in_use + waiting[0].spans_left[0].length <= self._backend.limits.media_tokens
        return waiting[0] if has_room else None

    def encode(self, sequence: Sequence, running: list[Sequence], seconds: float) -> None:
        """Works on its next span for about this long. It raises what the back end does."""
        key, deadline = _next_key(sequence), self._clock() + seconds
        under_way, self._under_way = self._under_way, None
        if not under_way or under_way[0] != key:
            self.begun += 1
            assert isinstance(self._backend, MediaEncoder)
            self._make_room(sequence.spans_left[0].length, running)
            under_way = key, self._backend.encode(sequence.spans_left[0])
        try:
            next(under_way[1])
            while self._clock() < deadline:
                next(under_way[1])
        except StopIteration as finished:
            self._results[key] = finished.value
        else:
            self._under_way = under_way

    def _in_use(self, running: list[Sequence]) -> set[_Key]:
        return {_next_key(each) for each in running if each.spans_left} & self._results.keys()

    def _make_room(self, tokens: int, running: list[Sequence]) -> None:
        in_use = self._in_use(running)
        excess = sum(map(len, self._results.values())) + tokens - self._backend.limits.media_tokens
        for key in [each for each in self._results if each not in in_use]:
            if excess > 0:
                excess -= len(self._results.pop(key))


def _key(sequence: Sequence, span: MediaSpan) -> _Key:
    return sequence.request.cache_salt, span.digest


def _next_key(sequence: Sequence) -> _Key:
    return _key(sequence, sequence.spans_left[0])

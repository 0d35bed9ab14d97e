"""Keeps what low-priority sequences leave behind apart from what ordinary ones do.

Each tier is a prefix cache, and all share the back end's pages. Any sequence may start from any.

Invariants:
- The low-priority tiers have a few entries each, however many requests pass through them.
- No entry is evicted to keep one of another tier within its count.
"""

import heapq
from collections.abc import Callable, Iterator

from stoker.core.backend import Backend, Handle
from stoker.engine.cache_key import CacheKey
from stoker.engine.prefix_cache import Entry, PrefixCache
from stoker.engine.sequence import Sequence, Status

_FINISHED_KEPT = 8
"""A job's lines are sorted, so the next shares most with the last few."""
_CHECKPOINTS_KEPT = 8
_RESERVED_SHARE = 0.5
"""Of the KV cache. With all of it, stale conversations could leave a job no room for a batch."""


class CacheTiers:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.ordinary = PrefixCache(backend)
        self._finished = PrefixCache(backend, _FINISHED_KEPT)
        self._preempted = PrefixCache(backend, backend.limits.max_sequences)
        self._checkpoints = PrefixCache(backend, _CHECKPOINTS_KEPT)
        self._low_priority = (self._finished, self._preempted, self._checkpoints)
        self._all = (*self._low_priority, self.ordinary)
        """In the order of eviction."""

    def __len__(self) -> int:
        return sum(map(len, self._all))

    def tier_for(self, sequence: Sequence, *, checkpoint: bool) -> PrefixCache:
        if not sequence.low_priority:
            return self.ordinary
        if checkpoint:
            return self._checkpoints
        return self._preempted if sequence.status is Status.PREEMPTED else self._finished

    def matches(self, key: CacheKey) -> Iterator[tuple[Entry, int]]:
        """Entries and how many tokens each shares with the key, most first."""
        tiers = (tier.matches(key) for tier in self._all if tier)
        return heapq.merge(*tiers, key=lambda match: -match[1])

    def touch(self, entry: Entry, sequence: Sequence) -> None:
        for tier in self._low_priority if sequence.low_priority else (self.ordinary,):
            if entry in tier:
                tier.touch(entry)

    def drop_if_resumed(self, entry: Entry, sequence: Sequence) -> None:
        """A preempted sequence has its state back, and nobody else will want it."""
        is_whole = sequence.low_priority and sequence.computed >= len(entry.key)
        if is_whole and entry in self._preempted:
            self._preempted.remove(entry)

    def reserved_tokens(self, capacity: int) -> int:
        """What ordinary entries hold, and running low-priority sequences leave to them."""
        return min(self.ordinary.tokens, int(_RESERVED_SHARE * capacity))

    def evict_entry(self, sparing: Handle | None) -> None:
        for tier in self._all:
            if tier.evict_entry(sparing):
                return

    def evict_until(self, is_done: Callable[[], bool]) -> bool:
        return any(tier.evict_until(is_done) for tier in self._all)

    def evict_low_priority(self, is_done: Callable[[], bool]) -> bool:
        return any(tier.evict_until(is_done) for tier in self._low_priority)

    def evict_unreserved(self, is_done: Callable[[], bool], capacity: int) -> bool:
        """For running low-priority sequences, which need their checkpoints more than the excess."""
        if self._finished.evict_until(is_done):
            return True
        free_tokens = self._backend.free_tokens
        enough = free_tokens() + self.ordinary.tokens - self.reserved_tokens(capacity)
        self.ordinary.evict_until(lambda: free_tokens() >= enough or is_done())
        return self.evict_low_priority(is_done)

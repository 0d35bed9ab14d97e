"""Sequences that each own a state object, or share one until either goes on.

Invariants:
- A store holds at least as many tokens as any sequence that uses it; more only if state rewinds.
- Room is charged once for each store. A fork takes none, and its first write pays for the copy,
  so the room is never overdrawn.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stoker.backends.sequential.runner import Feed, Runner, last_rows
from stoker.backends.sequential.state import Archive, State, clone
from stoker.core.backend import Chunk, Handle, Limits, Logits


@dataclass(slots=True)
class _Store:
    state: State = None
    tokens: int = 0
    users: int = 1


@dataclass(slots=True)
class _Sequence:
    store: _Store
    length: int


class SequentialBackend:
    def __init__(
        self, runner: Runner, limits: Limits, archive: Archive | None, fingerprint: str | None
    ) -> None:
        self.limits = limits
        self.fingerprint = fingerprint if archive else None
        self._runner = runner
        self._archive = archive
        self._sequences: dict[Handle, _Sequence] = {}
        self._handles = map(Handle, itertools.count())
        self._used = 0

    def create(self) -> Handle:
        return self._add(_Sequence(_Store(), 0))

    def fork(self, source: Handle, length: int) -> Handle:
        store = self._sequences[source].store
        store.users += 1
        return self._add(_Sequence(store, length))

    def truncate(self, handle: Handle, length: int) -> None:
        self._sequences[handle].length = length

    def free(self, handle: Handle) -> None:
        self._leave(self._sequences.pop(handle).store)

    def free_tokens(self) -> int:
        return self.limits.capacity - self._used

    def cost(self, handle: Handle, count: int) -> int:
        sequence = self._sequences[handle]
        reused = sequence.store.tokens if sequence.store.users == 1 else 0
        return max(sequence.length + count - reused, 0)

    def forward(self, chunks: Sequence[Chunk]) -> Logits:
        feeds = {chunk.handle: self._feed(chunk) for chunk in chunks}
        results = self._decode_together(feeds)
        wanted = [np.empty((0, self.limits.vocabulary), np.float32)]
        for handle, feed in feeds.items():
            logits, state = results.get(handle) or self._runner.step(feed)
            self._set(self._sequences[handle], state, feed.past + len(feed.tokens))
            if feed.rows:
                wanted.append(last_rows(logits, feed.rows))
        return np.concatenate(wanted)

    def export(self, handle: Handle, start: int, end: int) -> bytes:
        assert self._archive is not None
        state = self._part(self._sequences[handle].store, start, end)
        return self._archive.dump(state, end - start)

    def restore(self, handle: Handle, end: int, state: bytes) -> bool:
        assert self._archive is not None
        sequence, splicer = self._sequences[handle], self._runner.splicer
        start = sequence.length if splicer else 0
        restored = self._archive.load(state, end - start)
        if restored is None:
            return False
        if splicer and start:
            restored = splicer.join(self._part(sequence.store, 0, start), restored)
        self._set(sequence, restored, end)
        return True

    def _add(self, sequence: _Sequence) -> Handle:
        handle = next(self._handles)
        self._sequences[handle] = sequence
        return handle

    def _feed(self, chunk: Chunk) -> Feed:
        """Gives the sequence a state that is its own, and ends where it does."""
        sequence = self._sequences[chunk.handle]
        state = self._part(sequence.store, 0, sequence.length)
        if sequence.store.users > 1:
            state = clone(state)
        self._set(sequence, state, sequence.length)
        return Feed(state, sequence.length, list(chunk.tokens), chunk.logit_count)

    def _decode_together(self, feeds: dict[Handle, Feed]) -> dict[Handle, tuple[Logits, State]]:
        batch = {
            handle: feed for handle, feed in feeds.items() if feed.past and len(feed.tokens) == 1
        }
        if self._runner.batch_step is None or len(batch) < 2:
            return {}
        rows = self._runner.batch_step(list(batch.values()))
        return {
            handle: (row[None], batch[handle].state)
            for handle, row in zip(batch, rows, strict=True)
        }

    def _part(self, store: _Store, start: int, end: int) -> State:
        if start == end:
            return None
        if end - start == store.tokens:
            return store.state
        assert self._runner.splicer is not None, "this state can only be taken whole"
        return self._runner.splicer.cut(store.state, start, end)

    def _set(self, sequence: _Sequence, state: State, length: int) -> None:
        self._leave(sequence.store)
        sequence.store, sequence.length = _Store(state, length), length
        self._used += length

    def _leave(self, store: _Store) -> None:
        store.users -= 1
        if not store.users:
            self._used -= store.tokens

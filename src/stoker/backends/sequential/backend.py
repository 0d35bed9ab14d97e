"""Sequences that each own a state object, or share one until either goes on.

Invariants:
- A store holds as many tokens as the longest sequence that uses it.
- A store that was cut is a view of its old memory until `_compact`, which runs before any state
  grows. So a series of cuts makes one copy, and a cut before the sequence's next step makes none.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from stoker.backends.pages import one_segment, whole_blocks
from stoker.backends.sequential.runner import Feed, ModelRunner, last_rows
from stoker.backends.sequential.state import Archive, State, clone
from stoker.backends.unpaged import UnpagedCapacity
from stoker.core.backend import Chunk, Handle, Limits, Logits, Segment
from stoker.core.memory import release_free_memory


@dataclass(eq=False, slots=True)
class _Store:
    state: State = None
    tokens: int = 0
    users: set["_Sequence"] = field(default_factory=set)


@dataclass(eq=False, slots=True)
class _Sequence:
    store: _Store
    length: int
    before_drafts: _Store | None = None
    """For state that cannot be cut, a copy from the start of its last chunk, if that had drafts."""


class SequentialBackend(UnpagedCapacity):
    def __init__(
        self, runner: ModelRunner, limits: Limits, archive: Archive | None, fingerprint: str | None
    ) -> None:
        self.limits = limits
        self.fingerprint = fingerprint if archive else None
        self._runner = runner
        self._archive = archive
        self._sequences: dict[Handle, _Sequence] = {}
        self._handles = map(Handle, itertools.count())
        self._views: set[_Store] = set()

    def create(self) -> Handle:
        return self._add(_Sequence(_Store(), 0))

    def resume_point(self, handle: Handle, position: int) -> int:
        sequence = self._sequences[handle]
        if self._runner.splicer or position == sequence.length:
            return position
        kept = sequence.before_drafts
        return kept.tokens if kept and kept.tokens <= position else 0

    def fork(self, source: Handle, length: int) -> Handle:
        parent = self._sequences[source]
        handle = self._add(_Sequence(parent.store, parent.length, parent.before_drafts))
        self.truncate(handle, length)
        return handle

    def truncate(self, handle: Handle, length: int) -> None:
        sequence = self._sequences[handle]
        if sequence.before_drafts and length < sequence.length:
            assert length == sequence.before_drafts.tokens, "not a resume point"
            self._set(sequence, clone(sequence.before_drafts.state), length)
        sequence.length, sequence.before_drafts = length, None
        self._trim(sequence.store)

    def free(self, handle: Handle) -> None:
        self._leave(self._sequences.pop(handle))

    def resize(self, growth: int) -> None:
        self._growth = growth
        self._compact()
        release_free_memory()

    def forward(self, chunks: Sequence[Chunk]) -> Logits:
        self._compact(sparing={self._sequences[chunk.handle].store for chunk in chunks})
        feeds = {chunk.handle: self._feed(chunk) for chunk in chunks}
        results = self._decode_together(feeds)
        wanted = [np.empty((0, self.limits.vocabulary), np.float32)]
        for handle, feed in feeds.items():
            logits, state = results.get(handle) or self._runner.step(feed)
            self._set(self._sequences[handle], state, feed.past + len(feed.tokens))
            if feed.rows:
                wanted.append(last_rows(logits, feed.rows))
        return np.concatenate(wanted)

    def segments(self, handle: Handle, saved: int, end: int) -> list[Segment]:
        split = whole_blocks if self._runner.splicer else one_segment
        return split(saved, end)

    def export(self, handle: Handle, segment: Segment) -> bytes:
        assert self._archive is not None
        state = self._part(self._sequences[handle].store, segment.start, segment.end)
        return self._archive.dump(state, segment.end - segment.start)

    def restore(self, handle: Handle, segment: Segment, state: bytes) -> bool:
        assert self._archive is not None
        self._compact()
        sequence, splicer = self._sequences[handle], self._runner.splicer
        start = sequence.length
        restored = self._archive.load(state, segment.end - start)
        if restored is None:
            return False
        if splicer and start:
            restored = splicer.join(self._part(sequence.store, 0, start), restored)
        self._set(sequence, restored, segment.end)
        return True

    def _add(self, sequence: _Sequence) -> Handle:
        handle = next(self._handles)
        self._sequences[handle] = sequence
        sequence.store.users.add(sequence)
        return handle

    def _feed(self, chunk: Chunk) -> Feed:
        """Gives the sequence a state that is its own, and ends where it does."""
        sequence = self._sequences[chunk.handle]
        state = self._part(sequence.store, 0, sequence.length)
        if len(sequence.store.users) > 1:
            state = clone(state)
        keep = chunk.draft_count and not self._runner.splicer
        sequence.before_drafts = _Store(clone(state), sequence.length) if keep else None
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
        self._leave(sequence)
        sequence.store, sequence.length = _Store(state, length, {sequence}), length

    def _leave(self, sequence: _Sequence) -> None:
        sequence.store.users.remove(sequence)
        self._trim(sequence.store)

    def _trim(self, store: _Store) -> None:
        """Cuts off the tokens that none of its users holds."""
        needed = max((user.length for user in store.users), default=0)
        if needed < store.tokens:
            store.state, store.tokens = self._part(store, 0, needed), needed
            self._views.add(store)
        if not needed:
            self._views.discard(store)

    def _compact(self, sparing: Collection[_Store] = ()) -> None:
        for store in self._views.difference(sparing):
            store.state = clone(store.state)
            self._views.remove(store)

"""Runs a decoder's program over its paged caches."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from stoker.backends.native.adapters import Adapters
from stoker.backends.native.batch import Extent
from stoker.backends.native.decoder import Decoder
from stoker.backends.native.library import KernelRunner
from stoker.backends.page_pools import PagePool, StatePool
from stoker.backends.paged_cache import PagedKvCache
from stoker.core.backend import Chunk, Handle, Limits, Logits, Segment


class NativeBackend(PagedKvCache):
    """Recurrent state stops short of a chunk's drafts, whose inputs the decoder keeps. Once it is
    known how many are accepted, the state is taken through those. So none is computed twice."""

    def __init__(
        self,
        decoder: Decoder,
        pools: Sequence[PagePool],
        runner: KernelRunner,
        limits: Limits,
        fingerprint: str,
    ) -> None:
        """`pools` are those of the decoder's KV caches, and then that of any recurrent state."""
        super().__init__(pools, limits)
        self.fingerprint = fingerprint
        self.decoder = decoder
        self.runner = runner
        self._logits = decoder.add_head()
        self._adapters = Adapters(decoder)
        self._states = pools[-1] if isinstance(pools[-1], StatePool) else None
        self._drafts = self._states.drafts if self._states else {}

    def forward(self, chunks: Sequence[Chunk]) -> Logits:
        program = self._adapters.program_for(chunks)
        for handle in list(self._drafts):
            self._settle(handle)
        self.extend(chunks)
        decoder, tokens = self.decoder, [token for chunk in chunks for token in chunk.tokens]
        counts = [chunk.logit_count for chunk in chunks]
        wanted = _last_rows(chunks, counts)
        for pool, cache in zip(self.pools, decoder.tokens, strict=False):
            decoder.tokens[cache].fill(tokens, _extents(pool, chunks))
            decoder.wanted[cache].fill(wanted, _extents(pool, chunks, counts))
        if self._states:
            decoder.states.fill(tokens, _extents(self._states, chunks))
            self._keep_drafts(chunks)
        decoder.angles.reach(max((self.length(chunk.handle) for chunk in chunks), default=0))
        program.run(self.runner)
        self.slide(chunks)
        return self._logits[: len(wanted)]

    def load_adapter(self, path: Path) -> str:
        return self._adapters.load(path)

    def unload_adapter(self, key: str) -> None:
        self._adapters.unload(key)

    def fork(self, source: Handle, length: int) -> Handle:
        handle = super().fork(source, length)
        if source in self._drafts:
            self._drafts[handle] = self._without_last(source, self.length(source) - length)
            self._settle(handle)
        return handle

    def truncate(self, handle: Handle, length: int) -> None:
        if handle in self._drafts:
            self._drafts[handle] = self._without_last(handle, self.length(handle) - length)
            self._settle(handle)
        super().truncate(handle, length)

    def free(self, handle: Handle) -> None:
        self._drafts.pop(handle, None)
        super().free(handle)

    def export(self, handle: Handle, segment: Segment) -> bytes:
        self._settle(handle)
        return super().export(handle, segment)

    def _keep_drafts(self, chunks: Sequence[Chunk]) -> None:
        counts = [chunk.draft_count for chunk in chunks]
        self.decoder.drafts.fill(_last_rows(chunks, counts))
        for chunk, end in zip(chunks, accumulate(counts), strict=True):
            if chunk.draft_count:
                self._drafts[chunk.handle] = range(end - chunk.draft_count, end)

    def _without_last(self, handle: Handle, rejected: int) -> range:
        rows = self._drafts[handle]
        return rows[: len(rows) - rejected]

    def _settle(self, handle: Handle) -> None:
        if self._states and (rows := self._drafts.pop(handle, None)):
            self._states.unshare(handle)
            self.decoder.accepted.fill(rows, [Extent(0, len(rows), self._states[handle].pages)])
            self.decoder.settling.run(self.runner)


def _last_rows(chunks: Sequence[Chunk], counts: Sequence[int]) -> list[int]:
    ends = accumulate(len(chunk.tokens) for chunk in chunks)
    return [row for end, count in zip(ends, counts, strict=True) for row in range(end - count, end)]


def _extents(
    pool: PagePool, chunks: Sequence[Chunk], counts: Sequence[int] | None = None
) -> list[Extent]:
    """Of the chunks, or of so many of their last tokens."""
    counts = counts or [len(chunk.tokens) for chunk in chunks]
    return [
        Extent(
            pool[chunk.handle].length - count, count, pool[chunk.handle].pages, chunk.draft_count
        )
        for chunk, count in zip(chunks, counts, strict=True)
        if count
    ]

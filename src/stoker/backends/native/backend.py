"""Runs a decoder's program over its paged caches."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from stoker.backends.native.adapters import Adapters
from stoker.backends.native.batch import Extent
from stoker.backends.native.decoder import Decoder
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.vision.encoder import TileEncoder
from stoker.backends.native.vision.inputs import coordinates, two_way_extents
from stoker.backends.page_pools import PagePool, StatePool
from stoker.backends.paged_cache import PagedKvCache
from stoker.core.backend import Chunk, Encoding, Handle, Limits, Logits, Segment
from stoker.core.images import MediaSpan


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
        tiles: TileEncoder | None = None,
    ) -> None:
        """`pools` are those of the decoder's KV caches, and then that of any recurrent state."""
        super().__init__(pools, limits)
        self.fingerprint = fingerprint
        self.decoder = decoder
        self.runner = runner
        self._tiles = tiles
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
        wanted, two_way = _last_rows(chunks, counts), self.limits.two_way_media
        for pool, cache in zip(self.pools, decoder.tokens, strict=False):
            decoder.tokens[cache].fill(tokens, _extents(pool, chunks, two_way=two_way))
            decoder.wanted[cache].fill(wanted, _extents(pool, chunks, counts, two_way=two_way))
        self._place_tiles(chunks)
        if self._states:
            decoder.states.fill(tokens, _extents(self._states, chunks))
            self._keep_drafts(chunks)
        decoder.angles.reach(max((self.length(chunk.handle) for chunk in chunks), default=0))
        program.run(self.runner)
        self.slide(chunks)
        return self._logits[: len(wanted)]

    def encode(self, span: MediaSpan) -> Encoding:
        assert self._tiles is not None
        return self._tiles.encode(span)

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

    def _place_tiles(self, chunks: Sequence[Chunk]) -> None:
        decoder = self.decoder
        if not (decoder.vision and decoder.tiles):
            return
        ends = [self.length(chunk.handle) for chunk in chunks]
        places = [
            range(end - len(each.tokens), end) for each, end in zip(chunks, ends, strict=True)
        ]
        decoder.tiles.fill(chunks, places)
        if decoder.vision.sections and any(chunk.media for chunk in chunks):
            located = np.concatenate([*map(coordinates, (each.media for each in chunks), places)])
            for batch in decoder.tokens.values():
                batch.locate(located)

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
    pool: PagePool,
    chunks: Sequence[Chunk],
    counts: Sequence[int] | None = None,
    *,
    two_way: bool = False,
) -> list[Extent]:
    """Of the chunks, or of so many of their last tokens."""
    counts = counts or [len(chunk.tokens) for chunk in chunks]
    extents: list[Extent] = []
    for chunk, count in zip(chunks, counts, strict=True):
        if count:
            held = pool[chunk.handle]
            whole = Extent(held.length - count, count, held.pages, chunk.draft_count)
            extents += two_way_extents(whole, chunk.media) if two_way else [whole]
    return extents

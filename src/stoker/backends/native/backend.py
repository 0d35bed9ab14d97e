"""Runs a decoder's program over a paged KV cache."""

from collections.abc import Sequence

import numpy as np

from stoker.backends.native.batch import Extent
from stoker.backends.native.decoder import Decoder
from stoker.backends.native.kv_cache import KvCache
from stoker.backends.native.library import Runner
from stoker.backends.native.ops import PAGE_TOKENS
from stoker.backends.pages import PageTable
from stoker.core.backend import Chunk, Handle, Limits, Logits


class NativeBackend(PageTable):
    def __init__(
        self, decoder: Decoder, cache: KvCache, runner: Runner, limits: Limits, fingerprint: str
    ) -> None:
        super().__init__(len(cache.pages), PAGE_TOKENS, cache.copy_page)
        self.limits = limits
        self.fingerprint = fingerprint
        self.decoder = decoder
        self.runner = runner
        self._pages = cache.pages

    def forward(self, chunks: Sequence[Chunk]) -> Logits:
        tokens: list[int] = []
        rows: list[int] = []
        extents, wanted = [], []
        for chunk in chunks:
            self.extend(chunk.handle, len(chunk.tokens))
            span = self[chunk.handle]
            tokens += chunk.tokens
            extents.append(Extent(span.length - len(chunk.tokens), len(chunk.tokens), span.pages))
            if chunk.logit_count:
                rows += range(len(tokens) - chunk.logit_count, len(tokens))
                wanted.append(
                    Extent(span.length - chunk.logit_count, chunk.logit_count, span.pages)
                )
            for angles in self.decoder.angles.values():
                angles.reach(span.length)
        self.decoder.tokens.fill(tokens, extents)
        self.decoder.wanted.fill(rows, wanted)
        self.decoder.program.run(self.runner)
        return self.decoder.logits[: len(rows)]

    def export(self, handle: Handle, start: int, end: int) -> bytes:
        pages = self[handle].pages[start // PAGE_TOKENS : end // PAGE_TOKENS]
        return b"".join(self._pages[page].data for page in pages)

    def restore(self, handle: Handle, end: int, state: bytes) -> bool:
        span = self[handle]
        count = (end - span.length) // PAGE_TOKENS
        if len(state) != count * self._pages[0].nbytes:
            return False
        self.extend(handle, end - span.length)
        saved = np.frombuffer(state, np.uint8).reshape(count, *self._pages.shape[1:])
        self._pages[span.pages[-count:]] = saved
        return True

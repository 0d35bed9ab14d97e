"""Runs a decoder's program over a paged KV cache."""

from collections.abc import Sequence

from stoker.backends.native.batch import Extent
from stoker.backends.native.decoder import Decoder
from stoker.backends.native.kv_cache import KvCache
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.ops import PAGE_TOKENS
from stoker.backends.paged_cache import PagedKvCache
from stoker.core.backend import Chunk, Limits, Logits


class NativeBackend(PagedKvCache):
    def __init__(
        self,
        decoder: Decoder,
        cache: KvCache,
        runner: KernelRunner,
        limits: Limits,
        fingerprint: str,
    ) -> None:
        super().__init__([cache.pages], PAGE_TOKENS, limits)
        self.fingerprint = fingerprint
        self.decoder = decoder
        self.runner = runner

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

"""From texts to vectors: a network's states, pooled, and then its head."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from stoker.backends.native.arrays import Floats
from stoker.backends.native.batch import Extent
from stoker.backends.native.kv_cache import KvCache, KvShape
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.ops import PAGE_TOKENS
from stoker.core.encoder import EncoderLimits, Text, Vectors
from stoker.core.models import Pooling
from stoker.models.encoders.head import Head

MOST_TEXTS = 128
"""In a batch. Each takes a page of keys and values, however short it is."""


class Network(Protocol):
    def states(
        self, texts: Sequence[Text], wanted: Sequence[range], runner: KernelRunner
    ) -> Floats:
        """A row for each wanted position of each text, valid until the next call."""


class NativeEncoder:
    def __init__(
        self,
        network: Network,
        runner: KernelRunner,
        head: Head,
        pooling: Pooling,
        limits: EncoderLimits,
        padding: int | None = None,
    ) -> None:
        """The last token is taken to be the last that is not `padding`."""
        self.limits = limits
        self._network, self._runner, self._head = network, runner, head
        self._pooling, self._padding = pooling, padding

    def encode(self, texts: Sequence[Text]) -> Vectors:
        wanted = [self._pooled_positions(text) for text in texts]
        states = self._network.states(texts, wanted, self._runner)
        *parts, _ = np.split(states, np.cumsum([len(positions) for positions in wanted]))
        return self._head(np.stack([part.mean(0) for part in parts]))

    def _pooled_positions(self, text: Text) -> range:
        if self._pooling != "last":
            return range(len(text.tokens) if self._pooling == "mean" else 1)
        last = int(np.flatnonzero(text.tokens != self._padding).max(initial=0))
        return range(last, last + 1)


def scratch_cache(shape: KvShape, rows: int, context: int) -> KvCache:
    """A text is computed in one pass, so each layer may overwrite the keys of the one before."""
    return KvCache(shape, scratch_tokens(rows) // PAGE_TOKENS, context)


def scratch_tokens(rows: int) -> int:
    return rows + MOST_TEXTS * PAGE_TOKENS


def extents_of(texts: Sequence[Text]) -> list[Extent]:
    extents, first = [], 0
    for text in texts:
        count = -(-len(text.tokens) // PAGE_TOKENS)
        extents.append(Extent(0, len(text.tokens), range(first, first + count)))
        first += count
    return extents


def rows_of(texts: Sequence[Text], wanted: Sequence[range]) -> list[int]:
    rows: list[int] = []
    start = 0
    for text, positions in zip(texts, wanted, strict=True):
        rows += range(start + positions.start, start + positions.stop)
        start += len(text.tokens)
    return rows

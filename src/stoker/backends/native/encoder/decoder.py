"""A language model's layers, without its head."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats
from stoker.backends.native.decoder import Decoder
from stoker.backends.native.encoder.encoder import extents_of, rows_of, scratch_cache
from stoker.backends.native.kv_cache import Caches, KvShape
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.projections import padded_head
from stoker.core.encoder import Text
from stoker.core.models import LoadOptions
from stoker.models.layers import Architecture


class DecoderNetwork:
    def __init__(
        self,
        model: Architecture,
        tensors: Mapping[str, NDArray[Any]],
        context: int,
        rows: int,
        options: LoadOptions,
    ) -> None:
        first = model.attentions[0]
        heads = first.heads, first.kv_heads, padded_head(first.head_size)
        self._cache = scratch_cache(KvShape(1, *heads, options.precision != "full"), rows, context)
        caches = Caches([self._cache], dict.fromkeys(model.attentions, (self._cache, 0)))
        self._decoder = Decoder(model, tensors, caches, rows, options.threads)
        self._states = self._decoder.hidden[:, : model.width]
        self._looks_ahead = bool(first.ahead)

    def states(
        self, texts: Sequence[Text], wanted: Sequence[range], runner: KernelRunner
    ) -> Floats:
        # A query looks ahead only to the end of its extent, so then whole texts are computed.
        computed = [range(len(text.tokens)) for text in texts] if self._looks_ahead else wanted
        decoder, extents = self._decoder, extents_of(texts)
        parts = [
            whole._replace(position=positions.start, rows=len(positions))
            for whole, positions in zip(extents, computed, strict=True)
        ]
        tokens = np.concatenate([text.tokens for text in texts])
        decoder.tokens[self._cache].fill(tokens.tolist(), extents)
        decoder.wanted[self._cache].fill(rows_of(texts, computed), parts)
        decoder.angles.reach(max(extent.rows for extent in extents))
        decoder.program.run(runner)
        return self._states if computed == wanted else self._states[rows_of(texts, wanted)]

"""The parts of a layer, which Whisper's encoder and decoder share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats
from stoker.backends.native.batch import KvBatch
from stoker.backends.native.builder import Builder
from stoker.backends.native.kv_cache import KvCache, KvShape
from stoker.backends.native.listing import KvLayer
from stoker.backends.native.ops import PAGE_TOKENS
from stoker.backends.native.program import Program
from stoker.backends.native.projections import Projection
from stoker.backends.native.rotation import head_gain, rotate_heads
from stoker.models.whisper import EPSILON


def one_sequence(shape: KvShape, tokens: int) -> KvCache:
    return KvCache(shape, -(-tokens // PAGE_TOKENS), tokens)


class LayerBuilder(Builder):
    """Each branch norms the residual stream `x`, and adds to it."""

    def __init__(self, batch: KvBatch, tensors: Mapping[str, NDArray[Any]], width: int) -> None:
        super().__init__(Program(batch), tensors, width, EPSILON)
        self._shape = batch.cache.shape

    def heads(self, x: Floats, name: str) -> list[Floats]:
        """Queries, keys or values, whichever it projects. For an 8-bit cache they are rotated."""
        fused = self.linear(x, Projection.of(name))
        rotate_heads(self.program, fused, self._shape)
        return np.split(fused, fused.shape[1] // self.width, axis=1)

    def self_attention(self, x: Floats, layer: str, place: KvLayer) -> None:
        name = f"{layer}.self_attn"
        queries, keys, values = self.heads(
            self.layer_norm(x, f"{name}_layer_norm"), f"{name}.qkv_proj"
        )
        self.program.store_kv(keys, values, place)
        self.attend(queries, name, place, onto=x)

    def attend(self, queries: Floats, name: str, place: KvLayer, *, onto: Floats) -> None:
        attended, gain = self.buffer("attended", self.width), head_gain(self._shape)
        self.program.attention(queries, attended, place, self._shape.head_size**-0.5 / gain)
        rotate_heads(self.program, attended, self._shape)
        self.linear(self.copy(attended, 1 / gain), Projection.of(f"{name}.out_proj"), onto=onto)

    def feed_forward(self, x: Floats, layer: str) -> None:
        normed = self.layer_norm(x, f"{layer}.final_layer_norm")
        inner = self.linear(normed, Projection.of(f"{layer}.fc1"))
        self.program.activate(inner, "gelu")
        self.linear(inner, Projection.of(f"{layer}.fc2"), onto=x)

    def keep_head(self, heads: Floats, head: int, kept: Floats) -> None:
        size = self._shape.head_size
        self.program.scale(heads[:, head * size :][:, :size], np.ones(size, np.float32), kept)

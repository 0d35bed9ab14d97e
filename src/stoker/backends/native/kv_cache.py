"""The memory of the KV cache. kernels/kv_cache.h has the layout within a head."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats, require, zeros
from stoker.backends.native.ops import HEAD_ALIGNMENT, PAGE_TOKENS

LARGEST_HEAD = 4096
"""The kernels keep a few heads on the stack."""


@dataclass(frozen=True, slots=True)
class KvShape:
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    quantised: bool

    def __post_init__(self) -> None:
        require(0 < self.kv_heads <= self.heads, "there must be no more KV heads than heads")
        require(self.heads % self.kv_heads == 0, "heads must share KV heads evenly")
        require(0 < self.head_size <= LARGEST_HEAD, "the head size is out of range")
        require(self.head_size % HEAD_ALIGNMENT == 0, "the head size is not padded")

    @property
    def head_bytes(self) -> int:
        """Of one token: its key and its value, at 8 bits each with a scale."""
        return 2 * (self.head_size + 4 if self.quantised else 4 * self.head_size)

    @property
    def token_bytes(self) -> int:
        return self.layers * self.kv_heads * self.head_bytes


class KvCache:
    """A page holds all its layers, so memory is committed in step with the tokens held."""

    def __init__(self, shape: KvShape, pages: int, context: int) -> None:
        self.shape = shape
        self.context = context
        self.pages: NDArray[np.uint8] = zeros(
            (pages, shape.layers, shape.kv_heads, PAGE_TOKENS * shape.head_bytes), np.uint8
        )


@dataclass(frozen=True, slots=True)
class Caches:
    """All that a model's layers remember of its sequences."""

    kv: list[KvCache]
    places: Mapping[int, tuple[KvCache, int]]
    """For each layer of attention, its cache and which of that one's layers it is."""
    states: Floats = field(default_factory=lambda: zeros((0, 0)))
    """A row is one sequence's recurrent state."""
    offsets: Mapping[int, int] = field(default_factory=dict)
    """Where each recurrent layer's part of it begins."""

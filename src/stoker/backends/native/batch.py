"""The rows of one step. Every index that a kernel will follow is checked here."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native import ops
from stoker.backends.native.arrays import require, zeros
from stoker.backends.native.kv_cache import KvCache

_TASKS_PER_THREAD = 4
"""With fewer than this, a chunk's attention is split by span."""


class Extent(NamedTuple):
    """Consecutive tokens of one sequence."""

    position: int
    rows: int
    pages: Sequence[int]


class Batch:
    """Operations are bound to it once, and then run on whatever it was last filled with."""

    def __init__(
        self, capacity: int, index_limit: int, cache: KvCache | None = None, threads: int = 1
    ) -> None:
        self.capacity = capacity
        self.index_limit = index_limit
        self.cache = cache
        self.struct = ops.BatchStruct()
        self.arrays: dict[str, NDArray[np.int32] | NDArray[np.float32]] = {}
        """What the struct points to."""
        self._threads = threads

    def fill(self, indices: Sequence[int], extents: Sequence[Extent] = ()) -> None:
        """One row for each index. With a cache, the extents say whose rows they are, in order."""
        self.struct.rows = self.struct.attention_tasks = 0  # In case a check fails.
        require(len(indices) <= self.capacity, "the batch has too many rows")
        self._point("indices", _below(self.index_limit, indices, "a token id or row"))
        if self.cache:
            require(sum(each.rows for each in extents) == len(indices), "rows lack a sequence")
            self._place(extents, self.cache)
        self.struct.rows = len(indices)

    def _place(self, extents: Sequence[Extent], cache: KvCache) -> None:
        shape = cache.shape
        chunks: list[tuple[int, ...]] = []
        pages: list[int] = []
        rows = tasks = partials = 0
        for position, count, table in extents:
            end = position + count
            require(0 <= position < end <= cache.context, "a position is out of range")
            require(end <= len(table) * ops.PAGE_TOKENS, "a page table is too short")
            tiles = shape.kv_heads * -(-count * shape.heads // shape.kv_heads // ops.TILE_QUERIES)
            split = self._threads > 1 and tiles < _TASKS_PER_THREAD * self._threads
            pieces = -(-end // ops.SPAN_TOKENS) if split else 1
            chunks.append((rows, count, position, len(pages), tasks, pieces, partials))
            pages += table
            rows += count
            tasks += tiles * pieces
            partials += count * shape.heads * pieces
        require(max(tasks, partials) < 2**31, "the batch is too large")
        self._point("chunks", np.array(chunks, np.int32))
        self._point("pages", _below(len(cache.pages), pages, "a page number"))
        floats = partials * (ops.PARTIAL_HEADER + shape.head_size)
        if len(self.arrays.get("partials", ())) < floats:
            self._point("partials", zeros((floats,)))
        self.struct.chunk_count, self.struct.attention_tasks = len(chunks), tasks

    def _point(self, field: str, array: NDArray[np.int32] | NDArray[np.float32]) -> None:
        self.arrays[field] = array
        setattr(self.struct, field, array.ctypes.data)


def _below(limit: int, values: Sequence[int], what: str) -> NDArray[np.int32]:
    require(not values or 0 <= min(values) <= max(values) < limit, f"{what} is out of range")
    return np.array(values, np.int32)

"""The rows of one step. Every index that a kernel will follow is checked here."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native import ops
from stoker.backends.native.arrays import Floats, require, zeros
from stoker.backends.native.kv_cache import KvCache

_TASKS_PER_THREAD = 4
"""With fewer than this, a chunk's attention is split by span."""
_MOST_EXPERTS = 2**14
"""The kernels keep a few numbers for each on the stack."""


class Extent(NamedTuple):
    """Consecutive tokens of one sequence."""

    position: int
    rows: int
    pages: Sequence[int]
    drafts: int = 0
    visible: int = 0
    """Each of its rows sees all positions before this one, even those after its own."""


class Batch:
    """Operations are bound to it once, and then run on whatever it was last filled with."""

    def __init__(self, capacity: int, index_limit: int) -> None:
        self.capacity = capacity
        self.index_limit = index_limit
        self.struct = ops.BatchStruct()
        self.arrays: dict[str, NDArray[Any]] = {}
        """What the struct points to."""

    def fill(self, indices: Sequence[int], extents: Sequence[Extent] = ()) -> None:
        """One row for each index. The extents say whose rows they are, in order."""
        self.struct.rows = self.struct.chunk_count = self.struct.attention_tasks = 0
        require(len(indices) <= self.capacity, "the batch has too many rows")
        self._point("indices", _below(self.index_limit, indices, "a token id or row"))
        self._place(extents, len(indices))
        self.struct.rows = len(indices)  # Only now, in case a check fails.

    def _place(self, extents: Sequence[Extent], total: int) -> None:
        """Plain rows belong to no sequence."""

    def _point(self, field: str, array: NDArray[Any]) -> None:
        self.arrays[field] = array
        setattr(self.struct, field, array.ctypes.data)


class KvBatch(Batch):
    """Its rows have positions, and pages in a KV cache."""

    def __init__(self, capacity: int, index_limit: int, cache: KvCache, threads: int = 1) -> None:
        super().__init__(capacity, index_limit)
        self.cache = cache
        self._threads = threads

    def locate(self, coordinates: NDArray[np.int32]) -> None:
        """Gives the rows multi-axis positions, until it is filled again."""
        require(coordinates.shape == (self.struct.rows, ops.AXES), "rows lack coordinates")
        within = (coordinates >= 0) & (coordinates < self.cache.context)
        require(within.all(), "a coordinate is out of range")
        self._point("coordinates", np.array(coordinates, np.int32, order="C"))

    def _place(self, extents: Sequence[Extent], total: int) -> None:
        require(sum(each.rows for each in extents) == total, "rows lack a sequence")
        self.struct.coordinates = None
        cache, shape = self.cache, self.cache.shape
        chunks: list[tuple[int, ...]] = []
        pages: list[int] = []
        rows = tasks = partials = 0
        for position, count, table, _, visible in extents:
            end = max(position + count, visible)
            is_sound = count > 0 and min(position, visible) >= 0 and end <= cache.context
            require(is_sound, "a position is out of range")
            require(end <= len(table) * ops.PAGE_TOKENS, "a page table is too short")
            tiles = shape.kv_heads * -(-count * shape.heads // shape.kv_heads // ops.TILE_QUERIES)
            split = self._threads > 1 and tiles < _TASKS_PER_THREAD * self._threads
            pieces = -(-end // ops.SPAN_TOKENS) if split else 1
            chunks.append((rows, count, position, len(pages), tasks, pieces, partials, 0, visible))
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


class StateBatch(Batch):
    """Each of its sequences has one page, which is a row of `states`."""

    def __init__(self, capacity: int, index_limit: int, states: Floats) -> None:
        super().__init__(capacity, index_limit)
        self.states = states

    def _place(self, extents: Sequence[Extent], total: int) -> None:
        require(sum(each.rows for each in extents) == total, "rows lack a sequence")
        require(all(0 <= each.drafts < each.rows for each in extents), "a chunk is all drafts")
        starts = accumulate((each.rows for each in extents), initial=0)
        chunks = [
            (start, each.rows, each.position, index, 0, 0, 0, each.drafts, 0)
            for index, (start, each) in enumerate(zip(starts, extents, strict=False))
        ]
        pages = [each.pages[0] for each in extents]
        self._point("chunks", np.array(chunks, np.int32))
        self._point("pages", _below(len(self.states), pages, "a page number"))
        self.struct.chunk_count = len(chunks)


class ExpertBatch(Batch):
    """A row for each expert that each of `tokens` rows chooses. The kernels fill it themselves."""

    def __init__(self, tokens: int, experts: int, active: int) -> None:
        require(0 < active <= experts <= _MOST_EXPERTS, "the experts are out of range")
        super().__init__(tokens * active, tokens)
        self.experts, self.active = experts, active
        self.choices = zeros((tokens, active), np.dtype(ops.ChoiceStruct))
        self._point("indices", zeros((self.capacity,), np.int32))
        self._point("groups", zeros((experts,), np.dtype(ops.GroupStruct)))

    def fill(self, indices: Sequence[int], extents: Sequence[Extent] = ()) -> None:
        raise ValueError("only the kernels fill a batch of experts")


def _below(limit: int, values: Sequence[int], what: str) -> NDArray[np.int32]:
    require(not values or 0 <= min(values) <= max(values) < limit, f"{what} is out of range")
    return np.array(values, np.int32)

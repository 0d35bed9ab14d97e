"""A list of operations, built once and run at every step, and the checks on their operands.

An operation is listed only if every address that it can reach, on any rows that its batch admits,
lies in arrays that the list keeps alive.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stoker.backends.native import ops
from stoker.backends.native.arrays import Floats, require
from stoker.backends.native.batch import Batch, ExpertBatch, KvBatch, StateBatch
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.operands import BlockMatrix, Matrix

_WIDEST = 2**21
"""Beyond this, a matmul's 32-bit sums could overflow."""
_TOUCH_OTHER_ROWS = (ops.Gather, ops.Scatter, ops.Combine)
_Kind = TypeVar("_Kind", bound=Batch)


@dataclass(frozen=True, slots=True)
class KvLayer:
    index: int
    window: int | None = None
    key_centres: Floats | None = None
    ahead: int = 0


class Listing:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.steps: list[tuple[ctypes.Structure, Batch]] = []
        self.arrays: list[NDArray[Any]] = []
        self._listed: ctypes.Array[ops.Op] | None = None

    @property
    def listed(self) -> "ctypes.Array[ops.Op]":
        if self._listed is None:
            self._listed = _in_stages(self.steps)
        return self._listed

    def run(self, runner: KernelRunner) -> None:
        runner.run(self.listed)

    def spliced(self, others: Sequence[tuple["Listing", Sequence[int]]]) -> Self:
        """A copy, with each operation of the others before the one here that its place gives."""
        inserted = [each for other, at in others for each in zip(at, other.steps, strict=True)]
        result = type(self)(self.batch)
        placed = sorted([*inserted, *enumerate(self.steps)], key=itemgetter(0))
        result.steps = [step for _, step in placed]
        result.arrays = [*self.arrays, *(array for other, _ in others for array in other.arrays)]
        return result

    def _list(self, *arguments: ctypes.Structure) -> None:
        self.steps += [(each, self.batch) for each in arguments]
        self._listed = None

    def _keep(self, array: NDArray[Any]) -> int:
        require(array.ctypes.data % 4 == 0, "an array is not aligned")
        self.arrays.append(array)
        return array.ctypes.data

    def _address(
        self, array: NDArray[Any], shape: tuple[int, ...], kind: DTypeLike = np.float32
    ) -> int:
        require(array.shape == shape, f"an array has the shape {array.shape}, not {shape}")
        require(array.dtype == kind and array.flags.c_contiguous, "an array has the wrong layout")
        return self._keep(array)

    def _rows(
        self, x: Floats, width: int | None = None, count: int = 0, step: int = ops.HEAD_ALIGNMENT
    ) -> ops.RowsStruct:
        require(x.ndim == 2 and len(x) >= (count or self.batch.capacity), "there are too few rows")
        require(width in (None, x.shape[1]), f"rows are {x.shape[1]} wide, not {width}")
        require(x.shape[1] and x.shape[1] % step == 0, "rows are not padded")
        apart = x.strides[1] == 4 and x.strides[0] >= 4 * x.shape[1] and x.flags.aligned
        require(x.dtype == np.float32 and apart and x.flags.writeable, "rows have the wrong layout")
        return ops.RowsStruct(self._keep(x), x.strides[0] // 4, x.shape[1])

    def _quantised(self, rows: NDArray[np.void], width: int) -> int:
        require(width % ops.RUN == 0 and rows.flags.writeable, "these rows cannot be quantised")
        return self._address(rows, (self.batch.capacity,), ops.quantised_row(width))

    def _shorts(self, rows: NDArray[np.void], width: int) -> int:
        require(rows.flags.writeable, "these rows cannot be quantised")
        return self._address(rows, (self.batch.capacity,), ops.short_row(width))

    def _optional(self, array: Floats | None, size: int) -> int | None:
        return None if array is None else self._address(array, (size,))

    def _matrix(self, matrix: Matrix) -> ops.MatrixStruct:
        kind = {1: np.uint32, 2: np.int32, 4: np.float32}[matrix.weight_bytes]
        panels = self._address(matrix.panels, (*matrix.panels.shape[:2], ops.PANEL), kind)
        sizes = self._sizes(matrix)
        scales = self._address(matrix.scales, (matrix.outputs,))
        return ops.MatrixStruct(panels, scales, *sizes, matrix.weight_bytes)

    def _block_matrix(self, matrix: BlockMatrix) -> ops.BlockMatrixStruct:
        sizes = self._sizes(matrix)
        shape = matrix.outputs // ops.PANEL, ops.PANEL * matrix.layout.row_bytes(matrix.inputs)
        panels = self._address(matrix.panels, shape, np.uint8)
        scales = self._address(matrix.scales, (matrix.outputs,))
        return ops.BlockMatrixStruct(panels, scales, *sizes, matrix.layout.struct)

    def _sizes(self, matrix: Matrix | BlockMatrix) -> tuple[int, int]:
        """On a batch of experts it is a stack, and these are the sizes of each one's part."""
        parts = self.batch.experts if isinstance(self.batch, ExpertBatch) else 1
        steps = (matrix.inputs, ops.ALIGNMENT), (matrix.outputs, parts * ops.ALIGNMENT)
        require(all(size and size % step == 0 for size, step in steps), "a matrix is not padded")
        require(matrix.inputs <= _WIDEST, "a matrix is too wide")
        return matrix.inputs, matrix.outputs // parts

    def _batch(self, kind: type[_Kind]) -> _Kind:
        if not isinstance(self.batch, kind):
            raise ValueError(f"the operation needs a {kind.__name__}")
        return self.batch

    def _state(self, offset: int, floats: int) -> ops.StateStruct:
        states = self._batch(StateBatch).states
        require(0 <= offset <= states.shape[1] - floats, "the state does not fit its page")
        return ops.StateStruct(self._address(states, states.shape) + 4 * offset, states.shape[1])

    def _choices(self, experts: ExpertBatch) -> ops.ChoicesStruct:
        require(self.batch.capacity <= experts.index_limit, "there is too little room for choices")
        return ops.ChoicesStruct(self._keep(experts.choices), experts.experts, experts.active)

    def _layer(self, layer: KvLayer) -> ops.KvCacheStruct:
        cache = self._batch(KvBatch).cache
        shape, pages = cache.shape, cache.pages[:, layer.index]
        window = cache.context if layer.window is None else min(layer.window, cache.context)
        require(window > 0 and layer.ahead >= 0, "a window is empty")
        centres = None
        if layer.key_centres is not None:
            spans = -(-cache.context // ops.SPAN_TOKENS)
            centres = self._address(layer.key_centres, (spans, shape.kv_heads, shape.head_size))
        heads = shape.heads, shape.kv_heads, shape.head_size
        memory = self._keep(pages), *pages.strides[:2]
        return ops.KvCacheStruct(
            *memory, centres, *heads, shape.quantised, window, min(layer.ahead, cache.context)
        )


def divides(part: int, whole: int) -> bool:
    """Whether `whole` is made of such parts, and they of whole vectors on any processor."""
    return 0 < part <= whole and whole % part == 0 and part % ops.HEAD_ALIGNMENT == 0


def _in_stages(steps: list[tuple[ctypes.Structure, Batch]]) -> "ctypes.Array[ops.Op]":
    """Row-wise operations on one batch share a stage, unless one touches other rows."""
    listed = (ops.Op * len(steps))()
    first = 0
    for index, (arguments, batch) in enumerate(steps):
        opener, opening_batch = steps[first]
        row_wise = isinstance(opener, ops.ROW_WISE) and isinstance(arguments, ops.ROW_WISE)
        is_apart = isinstance(arguments, _TOUCH_OTHER_ROWS) or isinstance(opener, ops.Scatter)
        if is_apart or not (row_wise and batch is opening_batch):
            first = index
        addresses = ctypes.addressof(batch.struct), ctypes.addressof(arguments)
        listed[index] = ops.Op(ops.KINDS.index(type(arguments)), 0, *addresses)
        listed[first].stage_length += 1
    return listed

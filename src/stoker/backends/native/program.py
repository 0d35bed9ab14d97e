"""A list of operations, built once and run at every step.

An operation is listed only if every address that it can reach, on any rows that its batch admits,
lies in arrays that the program keeps alive.
"""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stoker.backends.native import ops
from stoker.backends.native.arrays import Floats, require
from stoker.backends.native.batch import Batch
from stoker.backends.native.kv_cache import KvCache
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.operands import SUPER_BLOCK_TYPE, BlockMatrix, BlockRows, Matrix

_WIDEST = 2**21
"""Beyond this, a matmul's 32-bit sums could overflow."""


@dataclass(frozen=True, slots=True)
class KvLayer:
    index: int
    window: int | None = None
    key_centres: Floats | None = None


class Program:
    """Each method lists one operation on the rows of `batch`, which may be changed in between."""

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

    def embed(self, table: Matrix | BlockMatrix, y: Floats) -> None:
        require(self.batch.index_limit <= table.outputs, "the table has too few rows")
        rows = self._rows(y, table.inputs)
        if isinstance(table, BlockMatrix):
            self._list(ops.EmbedBlocks(rows, self._block_matrix(table)))
        else:
            self._list(ops.Embed(rows, self._matrix(table)))

    def gather(self, x: Floats, y: Floats) -> None:
        require(self.batch.index_limit <= len(x), "the source has too few rows")
        require(not np.may_share_memory(x, y), "rows cannot be gathered in place")
        self._list(ops.Gather(self._rows(x), self._rows(y, x.shape[1])))

    def add(self, x: Floats, y: Floats) -> None:
        self._list(ops.Add(self._rows(x), self._rows(y, x.shape[1])))

    def unpad(self, x: Floats, y: Floats, *, group: int, unpadded: int) -> None:
        """Puts the first `unpadded` values of each group side by side, and zeros after them."""
        require(0 < unpadded <= group and _divides(group, x.shape[1]), "groups do not fit the row")
        require(x.shape[1] // group * unpadded <= y.shape[1], "the values do not fit the target")
        require(not np.may_share_memory(x, y), "rows cannot be unpadded in place")
        self._list(ops.Unpad(self._rows(x), self._rows(y), group, unpadded))

    def scale(self, x: Floats, factors: Floats, y: Floats | None = None) -> None:
        rows = self._rows(x), self._rows(x if y is None else y, x.shape[1])
        self._list(ops.Scale(*rows, self._address(factors, x.shape[1:])))

    def rms_norm(
        self, x: Floats, y: Floats, gains: Floats, *, group: int, unpadded: int, epsilon: float
    ) -> None:
        require(0 < unpadded <= group and _divides(group, x.shape[1]), "groups do not fit the row")
        rows = self._rows(x), self._rows(y, x.shape[1])
        self._list(ops.RmsNorm(*rows, self._address(gains, x.shape[1:]), group, unpadded, epsilon))

    def gate(self, x: Floats, up: Floats, activation: str) -> None:
        """x = activation(x) * up"""
        rows = self._rows(x), self._rows(up, x.shape[1])
        self._list(ops.Gate(*rows, ops.ACTIVATIONS.index(activation)))

    def hadamard(self, x: Floats, block: int) -> None:
        require(block.bit_count() == 1 and _divides(block, x.shape[1]), "blocks do not fit the row")
        self._list(ops.Hadamard(self._rows(x), block))

    def quantise(self, x: Floats, y: NDArray[np.void], *, as_weights: bool = False) -> None:
        self._list(ops.Quantise(self._rows(x), self._quantised(y, x.shape[1]), as_weights))

    def rope(self, x: Floats, angles: Floats) -> None:
        cache, pairs = self._cache(), angles.shape[-1]
        size = cache.shape.head_size
        require(2 * pairs <= size and _divides(size, x.shape[1]), "angles do not fit the heads")
        table = self._address(angles, (cache.context, 2, pairs))
        self._list(ops.Rope(self._rows(x), table, size, pairs))

    def store_kv(self, keys: Floats, values: Floats, layer: KvLayer) -> None:
        cache = self._layer(layer)
        width = cache.kv_heads * cache.head_size
        self._list(ops.StoreKv(self._rows(keys, width), self._rows(values, width), cache))

    def attention(self, queries: Floats, y: Floats, layer: KvLayer, scale: float) -> None:
        cache = self._layer(layer)
        width = cache.heads * cache.head_size
        self._list(
            ops.Attention(self._rows(queries, width), cache, scale),
            ops.MergeAttention(self._rows(y, width), cache),
        )

    def matmul(
        self,
        x: NDArray[Any],
        matrix: Matrix,
        y: Floats,
        *,
        bias: Floats | None = None,
        accumulate: bool = False,
    ) -> None:
        """`x` holds floats, or quantised rows if the matrix is quantised."""
        require(not np.may_share_memory(x, y), "a matmul cannot overwrite its input")
        width = matrix.inputs
        inputs = self._quantised(x, width) if matrix.quantised else self._rows(x, width).data
        outputs = self._rows(y, matrix.outputs)
        biases = None if bias is None else self._address(bias, (matrix.outputs,))
        self._list(
            ops.Matmul(inputs, x.strides[0], outputs, self._matrix(matrix), biases, accumulate)
        )

    def block_matmul(
        self,
        x: Floats,
        scratch: BlockRows,
        matrix: BlockMatrix,
        y: Floats,
        *,
        bias: Floats | None = None,
        accumulate: bool = False,
    ) -> None:
        """It first quantises `x` into `scratch`, as the matrix's layout needs."""
        rows, count = self.batch.capacity, -(-matrix.inputs // ops.SUPER_BLOCK)
        blocks = self._address(scratch.super_blocks, (count, rows), SUPER_BLOCK_TYPE)
        quantised = ops.BlockRowsStruct(blocks, self._address(scratch.scales, (rows,)), rows)
        outputs, weights = self._rows(y, matrix.outputs), self._block_matrix(matrix)
        biases = None if bias is None else self._address(bias, (matrix.outputs,))
        self._list(
            ops.QuantiseBlocks(self._rows(x, matrix.inputs), quantised, weights.layout),
            ops.BlockMatmul(quantised, outputs, weights, biases, accumulate),
        )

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

    def _rows(self, x: Floats, width: int | None = None) -> ops.RowsStruct:
        require(x.ndim == 2 and len(x) >= self.batch.capacity, "there are too few rows")
        require(width in (None, x.shape[1]), f"rows are {x.shape[1]} wide, not {width}")
        require(_divides(ops.HEAD_ALIGNMENT, x.shape[1]), "rows are not padded")
        apart = x.strides[1] == 4 and x.strides[0] >= 4 * x.shape[1] and x.flags.aligned
        require(x.dtype == np.float32 and apart and x.flags.writeable, "rows have the wrong layout")
        return ops.RowsStruct(self._keep(x), x.strides[0] // 4, x.shape[1])

    def _quantised(self, rows: NDArray[np.void], width: int) -> int:
        require(width % ops.RUN == 0 and rows.flags.writeable, "these rows cannot be quantised")
        return self._address(rows, (self.batch.capacity,), ops.quantised_row(width))

    def _matrix(self, matrix: Matrix) -> ops.MatrixStruct:
        sizes = _sizes(matrix)
        kind = np.uint32 if matrix.quantised else np.float32
        panels = self._address(matrix.panels, (*matrix.panels.shape[:2], ops.PANEL), kind)
        return ops.MatrixStruct(
            panels, self._address(matrix.scales, sizes[1:]), *sizes, matrix.quantised
        )

    def _block_matrix(self, matrix: BlockMatrix) -> ops.BlockMatrixStruct:
        inputs, outputs = _sizes(matrix)
        shape = outputs // ops.PANEL, ops.PANEL * matrix.layout.row_bytes(inputs)
        panels = self._address(matrix.panels, shape, np.uint8)
        scales = self._address(matrix.scales, (outputs,))
        return ops.BlockMatrixStruct(panels, scales, inputs, outputs, matrix.layout.struct)

    def _cache(self) -> KvCache:
        if self.batch.cache is None:
            raise ValueError("the batch has no KV cache, and so no positions")
        return self.batch.cache

    def _layer(self, layer: KvLayer) -> ops.KvCacheStruct:
        cache = self._cache()
        shape, pages = cache.shape, cache.pages[:, layer.index]
        window = cache.context if layer.window is None else min(layer.window, cache.context)
        require(window > 0, "a window is empty")
        centres = None
        if layer.key_centres is not None:
            spans = -(-cache.context // ops.SPAN_TOKENS)
            centres = self._address(layer.key_centres, (spans, shape.kv_heads, shape.head_size))
        heads = shape.heads, shape.kv_heads, shape.head_size
        memory = self._keep(pages), *pages.strides[:2]
        return ops.KvCacheStruct(*memory, centres, *heads, shape.quantised, window)


def _sizes(matrix: Matrix | BlockMatrix) -> tuple[int, int]:
    sizes = matrix.inputs, matrix.outputs
    require(all(size and size % ops.ALIGNMENT == 0 for size in sizes), "a matrix is not padded")
    require(matrix.inputs <= _WIDEST, "a matrix is too wide")
    return sizes


def _divides(part: int, whole: int) -> bool:
    """Whether `whole` is made of such parts, and they of whole vectors on any processor."""
    return 0 < part <= whole and whole % part == 0 and part % ops.HEAD_ALIGNMENT == 0


def _in_stages(steps: list[tuple[ctypes.Structure, Batch]]) -> "ctypes.Array[ops.Op]":
    """Row-wise operations on one batch share a stage, unless one reads other rows."""
    listed = (ops.Op * len(steps))()
    first = 0
    for index, (arguments, batch) in enumerate(steps):
        opener, opening_batch = steps[first]
        row_wise = isinstance(opener, ops.ROW_WISE) and isinstance(arguments, ops.ROW_WISE)
        if not (row_wise and batch is opening_batch) or isinstance(arguments, ops.Gather):
            first = index
        addresses = ctypes.addressof(batch.struct), ctypes.addressof(arguments)
        listed[index] = ops.Op(ops.KINDS.index(type(arguments)), 0, *addresses)
        listed[first].stage_length += 1
    return listed

"""The operations that the kernels have. Each is checked as it is listed."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native import ops
from stoker.backends.native.arrays import Floats, padded, require
from stoker.backends.native.batch import ExpertBatch, KvBatch
from stoker.backends.native.listing import KvLayer, Listing, divides
from stoker.backends.native.operands import SUPER_BLOCK_TYPE, BlockMatrix, BlockRows, Matrix

_MOST_TAPS, _LARGEST_KEY = 16, 512
"""Drafts run on a copy of a state, on the stack."""


class ScanRows(NamedTuple):
    queries: Floats
    keys: Floats
    values: Floats
    decays: Floats
    strengths: Floats


class Program(Listing):
    """Each method lists one operation on the rows of `batch`, which may be changed in between."""

    def embed(self, table: Matrix | BlockMatrix, y: Floats) -> None:
        require(self.batch.index_limit <= table.outputs, "the table has too few rows")
        rows = self._rows(y, table.inputs)
        if isinstance(table, BlockMatrix):
            self._list(ops.EmbedBlocks(rows, self._block_matrix(table)))
        else:
            require(table.weight_bytes != 2, "a table cannot hold shorts")
            self._list(ops.Embed(rows, self._matrix(table)))

    def gather(self, x: Floats, y: Floats) -> None:
        require(self.batch.index_limit <= len(x), "the source has too few rows")
        require(not np.may_share_memory(x, y), "rows cannot be gathered in place")
        source = self._rows(x, count=len(x), step=ops.PANEL)
        self._list(ops.Gather(source, self._rows(y, x.shape[1], step=ops.PANEL)))

    def scatter(self, x: Floats, y: Floats, *, accumulate: bool = False) -> None:
        """To the rows of `y` that the batch's indices name, which differ from each other."""
        require(self.batch.index_limit <= len(y), "the target has too few rows")
        require(not np.may_share_memory(x, y), "rows cannot be scattered in place")
        self._list(ops.Scatter(self._rows(x), self._rows(y, x.shape[1], len(y)), accumulate))

    def add(self, x: Floats, y: Floats) -> None:
        self._list(ops.Add(self._rows(x), self._rows(y, x.shape[1])))

    def unpad(self, x: Floats, y: Floats, *, group: int, unpadded: int) -> None:
        """Puts the first `unpadded` values of each group side by side, and zeros after them."""
        require(0 < unpadded <= group and divides(group, x.shape[1]), "groups do not fit the row")
        require(x.shape[1] // group * unpadded <= y.shape[1], "the values do not fit the target")
        require(not np.may_share_memory(x, y), "rows cannot be unpadded in place")
        self._list(ops.Unpad(self._rows(x), self._rows(y), group, unpadded))

    def scale(self, x: Floats, factors: Floats, y: Floats | None = None) -> None:
        rows = self._rows(x), self._rows(x if y is None else y, x.shape[1])
        self._list(ops.Scale(*rows, self._address(factors, x.shape[1:])))

    def rms_norm(
        self, x: Floats, y: Floats, gains: Floats, *, group: int, unpadded: int, epsilon: float
    ) -> None:
        require(0 < unpadded <= group and divides(group, x.shape[1]), "groups do not fit the row")
        rows = self._rows(x), self._rows(y, x.shape[1])
        self._list(ops.RmsNorm(*rows, self._address(gains, x.shape[1:]), group, unpadded, epsilon))

    def layer_norm(
        self, x: Floats, y: Floats, gains: Floats, bias: Floats, *, unpadded: int, epsilon: float
    ) -> None:
        """The padding of `x` must be zero."""
        require(0 < unpadded <= x.shape[1], "the values do not fit the row")
        rows = self._rows(x), self._rows(y, x.shape[1])
        arrays = (self._address(each, x.shape[1:]) for each in (gains, bias))
        self._list(ops.LayerNorm(*rows, *arrays, unpadded, epsilon))

    def activate(self, x: Floats, activation: str) -> None:
        self._list(ops.Activate(self._rows(x), _activation(activation)))

    def gate(self, x: Floats, up: Floats, activation: str) -> None:
        """x = activation(x) * up"""
        rows = self._rows(x), self._rows(up, x.shape[1])
        self._list(ops.Gate(*rows, _activation(activation)))

    def clamped_gate(self, x: Floats, up: Floats, limit: float, slope: float) -> None:
        self._list(ops.ClampedGate(self._rows(x), self._rows(up, x.shape[1]), limit, slope))

    def scalar_gate(self, x: Floats, weights: Floats, y: Floats) -> None:
        """y *= sigmoid(x . weights)"""
        rows = self._rows(x), self._rows(y)
        self._list(ops.ScalarGate(*rows, self._address(weights, x.shape[1:])))

    def softcap(self, x: Floats, cap: float) -> None:
        self._list(ops.Softcap(self._rows(x), cap))

    def hadamard(self, x: Floats, block: int) -> None:
        require(block.bit_count() == 1 and divides(block, x.shape[1]), "blocks do not fit the row")
        self._list(ops.Hadamard(self._rows(x), block))

    def quantise(self, x: Floats, y: NDArray[np.void], *, as_weights: bool = False) -> None:
        self._list(ops.Quantise(self._rows(x), self._quantised(y, x.shape[1]), as_weights))

    def quantise_shorts(self, x: Floats, y: NDArray[np.void]) -> None:
        self._list(ops.QuantiseShorts(self._rows(x), self._shorts(y, x.shape[1])))

    def rope(self, x: Floats, angles: Floats, axes: NDArray[np.int32] | None = None) -> None:
        """`axes` says which of a row's coordinates turns each pair, if the batch has any."""
        cache, pairs = self._batch(KvBatch).cache, angles.shape[-1]
        size = cache.shape.head_size
        require(2 * pairs <= size and divides(size, x.shape[1]), "angles do not fit the heads")
        table = self._address(angles, (cache.context, 2, pairs))
        require(axes is None or 0 <= axes.min() <= axes.max() < ops.AXES, "an axis is out of range")
        chosen = None if axes is None else self._address(axes, (pairs,), np.int32)
        self._list(ops.Rope(self._rows(x), table, chosen, size, pairs))

    def store_kv(self, keys: Floats, values: Floats, layer: KvLayer) -> None:
        cache = self._layer(layer)
        width = cache.kv_heads * cache.head_size
        self._list(ops.StoreKv(self._rows(keys, width), self._rows(values, width), cache))

    def attention(
        self,
        queries: Floats,
        y: Floats,
        layer: KvLayer,
        scale: float,
        *,
        softcap: float | None = None,
        sinks: Floats | None = None,
    ) -> None:
        cache = self._layer(layer)
        width = cache.heads * cache.head_size
        self._list(
            ops.Attention(self._rows(queries, width), cache, scale, softcap or 0),
            ops.MergeAttention(self._rows(y, width), cache, self._optional(sinks, cache.heads)),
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
        """`x` holds floats, or rows that are quantised as the matrix is."""
        require(not np.may_share_memory(x, y), "a matmul cannot overwrite its input")
        width = matrix.inputs
        quantised = {1: self._quantised, 2: self._shorts}.get(matrix.weight_bytes)
        inputs = quantised(x, width) if quantised else self._rows(x, width).data
        weights, biases = self._matrix(matrix), self._optional(bias, matrix.outputs)
        outputs = self._rows(y, weights.outputs)
        self._list(ops.Matmul(inputs, x.strides[0], outputs, weights, biases, accumulate))

    def thin_matmul(
        self, x: Floats, panels: Floats, y: Floats, *, accumulate: bool = False
    ) -> None:
        """On just the rows that the batch's indices name. `x` needs no padding."""
        require(not np.may_share_memory(x, y), "a matmul cannot overwrite its input")
        count = self.batch.index_limit
        rows = self._rows(x, count=count, step=1), self._rows(y, count=count, step=ops.PANEL)
        weights = self._address(panels, (y.shape[1] // ops.PANEL, x.shape[1], ops.PANEL))
        self._list(ops.ThinMatmul(*rows, weights, accumulate))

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
        weights, biases = self._block_matrix(matrix), self._optional(bias, matrix.outputs)
        outputs = self._rows(y, weights.outputs)
        self._list(
            ops.QuantiseBlocks(self._rows(x, matrix.inputs), quantised, weights.layout),
            ops.BlockMatmul(quantised, outputs, weights, biases, accumulate),
        )

    def route(
        self,
        scores: Floats,
        experts: ExpertBatch,
        *,
        bias: Floats | None = None,
        sigmoid: bool = False,
        normalised: bool = True,
    ) -> None:
        """Chooses each row's experts by their scores, and fills their batch."""
        choices, width = self._choices(experts), padded(experts.experts)
        sorted_rows = map(self._keep, (experts.arrays["indices"], experts.arrays["groups"]))
        biases = self._optional(bias, width)
        self._list(
            ops.Route(self._rows(scores, width), choices, biases, sigmoid, normalised),
            ops.Dispatch(choices, ctypes.addressof(experts.struct), *sorted_rows),
        )

    def combine(
        self, x: Floats, experts: ExpertBatch, factors: Floats, y: Floats, *, accumulate: bool
    ) -> None:
        """Weighs and adds up the experts' rows `x`, after `route`. Each expert has a factor."""
        require(not np.may_share_memory(x, y), "rows cannot be combined in place")
        rows = self._rows(x, count=experts.capacity), self._rows(y, x.shape[1])
        scales = self._address(factors, (experts.experts,))
        self._list(ops.Combine(*rows, self._choices(experts), scales, accumulate))

    def convolve(
        self, x: Floats, weights: Floats, bias: Floats, activation: str, state: int
    ) -> None:
        """`state` is where in a sequence's page it keeps its earlier inputs."""
        taps, width = len(weights), x.shape[1]
        require(0 < taps <= _MOST_TAPS, "a convolution has too many taps")
        memory = self._state(state, (taps - 1) * width)
        arrays = self._address(weights, (taps, width)), self._address(bias, (width,))
        self._list(ops.Convolve(self._rows(x), memory, *arrays, taps, _activation(activation)))

    def discretise(
        self, steps: Floats, strengths: Floats, bias: Floats, rates: Floats, *, delta_rule: bool
    ) -> None:
        rows = self._rows(steps), self._rows(strengths, steps.shape[1])
        arrays = (self._address(each, steps.shape[1:]) for each in (bias, rates))
        self._list(ops.Discretise(*rows, *arrays, delta_rule))

    def scan(
        self,
        rows: ScanRows,
        skips: Floats,
        key_size: int,
        state: int,
        *,
        delta_rule: bool,
        tiled: bool = False,
    ) -> None:
        """There is a skip for each head."""
        heads, keys, values = len(skips), rows.keys.shape[1], rows.values.shape[1]
        require(
            heads and divides(values // heads, values) and not values % heads,
            "heads do not fit the values",
        )
        require(key_size <= _LARGEST_KEY and divides(key_size, keys), "heads do not fit the keys")
        require(heads % (keys // key_size) == 0, "heads must share keys evenly")
        gates = padded(heads, ops.HEAD_ALIGNMENT)
        operands = map(self._rows, rows, (keys, keys, values, gates, gates))
        memory = self._state(state, values * key_size), self._address(skips, (heads,))
        self._list(ops.Scan(*operands, *memory, key_size, values // heads, delta_rule, tiled))


def _activation(name: str) -> int:
    return ops.ACTIVATIONS.index(name)

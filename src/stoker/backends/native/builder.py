"""What every kind of layer builds its part of a program with: norms, projections and buffers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native import ops
from stoker.backends.native.arrays import Floats, activations, padded, times, zeros
from stoker.backends.native.batch import Batch, ExpertBatch
from stoker.backends.native.operands import BlockMatrix, BlockRows, Matrix, stored_matrix
from stoker.backends.native.program import Program
from stoker.backends.native.projections import Projection, padded_head
from stoker.backends.native.rotation import rotate, unrotate

_Buffer = TypeVar("_Buffer")


@dataclass(frozen=True, slots=True)
class Site:
    """Where a program computes y from x by a projection, which an adapter may add to."""

    projection: Projection
    batch: Batch
    x: Floats | None
    """None for an embedding."""
    y: Floats
    factor: float
    output_factors: Floats | None
    start: int
    """`x` is as it was given before this operation, and `y` is complete before the one at `end`."""
    end: int


class Builder:
    """It works on the rows of `program.batch`. A result lasts until its buffer is used again."""

    def __init__(
        self, program: Program, tensors: Mapping[str, NDArray[Any]], width: int, epsilon: float
    ) -> None:
        """The last two are the residual stream's, and its norms'."""
        self.program = program
        self.tensors = tensors
        self.width = width
        self.epsilon = epsilon
        self.sites: list[Site] = []
        self._buffers: dict[tuple[str, int, ExpertBatch | None], Any] = {}

    def embed(self, name: str, factor: float = 1.0) -> Floats:
        [(_, table)] = self._matrices(name, factor)
        x, start = self.buffer(name, table.inputs), len(self.program.steps)
        self.program.embed(table, x)
        if (smoothing := self.tensors.get(f"{name}.smoothing")) is not None:
            unrotate(self.program, x, 1 / smoothing)
        self._add_site(Projection.of(name), None, x, factor, start)
        return x

    def norm(self, x: Floats, name: str, factor: float = 1.0, y: Floats | None = None) -> Floats:
        width, gains = x.shape[1], times(self.tensors[f"{name}.gains"], factor)
        y = self.buffer("normed", width) if y is None else y
        self.program.rms_norm(x, y, gains, group=width, unpadded=self.width, epsilon=self.epsilon)
        return y

    def layer_norm(self, x: Floats, name: str, y: Floats | None = None) -> Floats:
        y = self.buffer("normed", x.shape[1]) if y is None else y
        gains, bias = self.tensors[f"{name}.gains"], self.tensors[f"{name}.bias"]
        self.program.layer_norm(x, y, gains, bias, unpadded=self.width, epsilon=self.epsilon)
        return y

    def linear(
        self, x: Floats, projection: Projection, *, factor: float = 1.0, onto: Floats | None = None
    ) -> Floats:
        """Overwrites `x`."""
        start = len(self.program.steps)
        y = self.multiply(self.rotate(x, projection), projection, factor=factor, onto=onto)
        self._add_site(projection, x, y, factor, start)
        return y

    def rotate(self, x: Floats, projection: Projection) -> Floats:
        """The first half of `linear`: it puts `x` as the projection's weights expect it."""
        (_, matrix), *_ = self._matrices(projection.name)
        heads, size = projection.input_heads or (0, 0)
        if size < (group := padded_head(size)) and isinstance(matrix, BlockMatrix):
            # Blocks have no room for padding between their inputs.
            source, x = x[:, : heads * group], self.buffer("unpadded", padded(heads * size))
            self.program.unpad(source, x, group=group, unpadded=size)
        if (smoothing := self.tensors.get(f"{projection.name}.smoothing")) is not None:
            rotate(self.program, x, 1 / smoothing)
        return x

    def multiply(
        self, x: Floats, projection: Projection, *, factor: float = 1.0, onto: Floats | None = None
    ) -> Floats:
        """The second half. On a batch of experts, each row meets its own expert's modules."""
        name, batch = projection.name, self.program.batch
        experts = batch.experts if isinstance(batch, ExpertBatch) else 1
        parts, biases = self._matrices(name, factor), self.tensors.get(f"{name}.bias")
        width = max(start + matrix.outputs for start, matrix in parts) // experts
        y = self.buffer(name.rpartition(".")[2], width) if onto is None else onto
        # In order, since each part overwrites the padding of the one before.
        for start, matrix in parts:
            outputs = slice(start, start + matrix.outputs)
            bias = None if biases is None else times(biases[outputs], factor)
            self._multiply(x, matrix, y[:, outputs], bias, accumulate=onto is not None)
        return y

    def add(
        self, x: Floats, branch: Floats, projection: Projection, norm: str | None, factor: float
    ) -> None:
        """Projects a branch onto the residual stream, through any norm."""
        if norm:
            self.program.add(self.norm(self.linear(branch, projection), norm, factor), x)
        else:
            self.linear(branch, projection, factor=factor, onto=x)

    def gather(self, x: Floats, purpose: str) -> Floats:
        y = self.buffer(purpose, x.shape[1])
        self.program.gather(x, y)
        return y

    def copy(self, x: Floats, factor: float = 1.0) -> Floats:
        """For `linear` to overwrite."""
        y = self.buffer("copy", x.shape[1])
        self.program.scale(x, np.full(x.shape[1], factor, np.float32), y)
        return y

    def expert_batch(self, experts: int, active: int) -> ExpertBatch:
        return self._shared(
            f"{experts} experts", active, lambda rows, _: ExpertBatch(rows, experts, active)
        )

    def buffer(self, purpose: str, width: int) -> Floats:
        """All layers share it."""
        return self._shared(purpose, width, activations)

    def _add_site(
        self, projection: Projection, x: Floats | None, y: Floats, factor: float, start: int
    ) -> None:
        batch, end = self.program.batch, len(self.program.steps)
        factors = self.tensors.get(f"{projection.name}.factors")
        self.sites.append(Site(projection, batch, x, y, factor, factors, start, end))

    def _multiply(
        self,
        x: Floats,
        matrix: Matrix | BlockMatrix,
        y: Floats,
        bias: Floats | None,
        *,
        accumulate: bool,
    ) -> None:
        if isinstance(matrix, BlockMatrix):
            scratch = self._shared("blocks", matrix.inputs, BlockRows)
            self.program.block_matmul(x, scratch, matrix, y, bias=bias, accumulate=accumulate)
            return
        inputs: NDArray[Any] = x
        if matrix.quantised:
            inputs = self._shared("quantised", matrix.inputs, _quantised_rows)
            self.program.quantise(x, inputs)
        elif matrix.weight_bytes == 2:
            inputs = self._shared("shorts", matrix.inputs, _short_rows)
            self.program.quantise_shorts(x, inputs)
        self.program.matmul(inputs, matrix, y, bias=bias, accumulate=accumulate)

    def _matrices(self, name: str, factor: float = 1.0) -> list[tuple[int, Matrix | BlockMatrix]]:
        """A projection's parts, each with its first output."""
        tensors = self.tensors
        if (starts := tensors.get(f"{name}.starts")) is None:
            return [(0, stored_matrix(tensors, name, factor))]
        return [(at, stored_matrix(tensors, f"{name}.{at}", factor)) for at in starts.tolist()]

    def _shared(self, purpose: str, width: int, make: Callable[[int, int], _Buffer]) -> _Buffer:
        batch = self.program.batch
        key = purpose, width, batch if isinstance(batch, ExpertBatch) else None
        if key not in self._buffers:
            self._buffers[key] = make(batch.capacity, width)
        buffer: _Buffer = self._buffers[key]
        return buffer


def _quantised_rows(rows: int, width: int) -> NDArray[Any]:
    return zeros((rows,), ops.quantised_row(width))


def _short_rows(rows: int, width: int) -> NDArray[Any]:
    return zeros((rows,), ops.short_row(width))

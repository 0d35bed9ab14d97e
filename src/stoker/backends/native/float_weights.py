"""Matrices from a checkpoint of floats: kept in float32, or smoothed, rotated and quantised."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats, pad
from stoker.backends.native.int4 import layout_for, pack_int4
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.operands import BlockMatrix, Matrix, joined
from stoker.backends.native.packing import pack_bytes, pack_floats
from stoker.backends.native.projections import Projection
from stoker.backends.native.smoothing import column_sizes, smoothing_factors
from stoker.backends.weight_cache import NamedTensors
from stoker.core.models import Precision
from stoker.models.tensors import DecoderTensors


class FloatMatrix:
    """One projection."""

    def __init__(
        self, source: DecoderTensors, projection: Projection, precision: Precision, role: str
    ) -> None:
        """`role` is the module whose bits it gets at int4."""
        self._source, self._precision, self._role = source, precision, role
        # Blocks have no room for padding between their inputs.
        self._projection = (
            replace(projection, input_heads=None) if precision == "int4" else projection
        )

    def convert(
        self,
        runner: KernelRunner,
        input_sizes: Floats | None,
        output_factors: Floats | None,
        input_factors: Sequence[Floats] | None,
    ) -> NamedTensors:
        name, smoothing = self._projection.name, self._smoothing(input_sizes, output_factors)
        if self._precision != "full":
            yield f"{name}.smoothing", smoothing
        parts = (
            self._pack(
                weights, smoothing * (pad(input_factors[at]) if input_factors else 1), runner
            )
            for at, weights in self._parts(output_factors)
        )
        yield from joined(parts, self._projection.outputs(self._source.shapes)).stored_as(name)

    def _smoothing(self, input_sizes: Floats | None, output_factors: Floats | None) -> Floats:
        if input_sizes is None or self._precision == "full":
            inputs = self._source.shapes[f"{self._projection.modules[0]}.weight"][1]
            return np.ones(self._projection.pad_inputs(np.empty((1, inputs))).size, np.float32)
        squares = sum(
            np.square(column_sizes(weights)) for _, weights in self._parts(output_factors)
        )
        return smoothing_factors(pad(input_sizes), np.sqrt(squares, dtype=np.float32))

    def _parts(self, factors: Floats | None) -> Iterator[tuple[int, NDArray[Any]]]:
        """Padded rows, each lot after the index of its module."""
        projection, done = self._projection, 0
        for index, name, lot in projection.lots(self._source.shapes):
            rows = projection.pad_inputs(projection.pad_outputs(self._source.read(name, lot)))
            if factors is not None:
                rows = rows.astype(np.float32) * factors[done : done + len(rows), None]
            yield index, rows
            done += len(rows)

    def _pack(
        self, weights: NDArray[Any], factors: Floats, runner: KernelRunner
    ) -> Matrix | BlockMatrix:
        if self._precision == "full":
            return pack_floats(weights)
        if self._precision == "int4":
            return pack_int4(weights, factors, layout_for(self._role, len(factors)), runner)
        return pack_bytes(weights, factors, runner)

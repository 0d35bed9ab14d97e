"""Matrices from a checkpoint of floats: kept in float32, or smoothed, rotated and quantised."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats, pad, padded, zeros
from stoker.backends.native.int4 import layout_for, pack_int4
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.operands import BlockMatrix, Matrix
from stoker.backends.native.ops import PANEL
from stoker.backends.native.packing import pack_bytes, pack_floats
from stoker.backends.native.projections import Projection
from stoker.backends.native.smoothing import column_sizes, smoothing_factors
from stoker.backends.weight_cache import NamedTensors
from stoker.core.models import Precision
from stoker.models.tensors import DecoderTensors

_ROWS_AT_ONCE = 2**13


class FloatMatrix:
    """One projection. It is read a part at a time, since a stack of experts takes gigabytes."""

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
        whole = None
        for index, done, weights in self._parts(output_factors):
            factors = smoothing if input_factors is None else smoothing * pad(input_factors[index])
            part = self._pack(weights, factors, runner)
            whole = whole or _blank_like(part, padded(self._outputs()))
            whole.panels[done // PANEL : (done + len(weights)) // PANEL] = part.panels
            whole.scales[done : done + len(weights)] = part.scales
        assert whole is not None
        yield from whole.stored_as(name)

    def _smoothing(self, input_sizes: Floats | None, output_factors: Floats | None) -> Floats:
        if input_sizes is None or self._precision == "full":
            inputs = self._source.shapes[f"{self._projection.modules[0]}.weight"][1]
            return np.ones(self._projection.pad_inputs(np.empty((1, inputs))).size, np.float32)
        squares = sum(
            np.square(column_sizes(weights)) for *_, weights in self._parts(output_factors)
        )
        return smoothing_factors(pad(input_sizes), np.sqrt(squares, dtype=np.float32))

    def _outputs(self) -> int:
        counts = (self._source.shapes[f"{module}.weight"][0] for module in self._projection.modules)
        return sum(len(self._projection.pad_outputs(np.empty(count, bool))) for count in counts)

    def _parts(self, factors: Floats | None) -> Iterator[tuple[int, int, NDArray[Any]]]:
        """Padded rows, each lot after the index of its module and of its first output."""
        projection, done = self._projection, 0
        step = _ROWS_AT_ONCE * (projection.output_head or 1)
        for index, module in enumerate(projection.modules):
            for start in range(0, self._source.shapes[f"{module}.weight"][0], step):
                rows = self._source.read(f"{module}.weight", slice(start, start + step))
                rows = projection.pad_inputs(projection.pad_outputs(rows))
                if factors is not None:
                    rows = rows.astype(np.float32) * factors[done : done + len(rows), None]
                yield index, done, rows
                done += len(rows)

    def _pack(
        self, weights: NDArray[Any], factors: Floats, runner: KernelRunner
    ) -> Matrix | BlockMatrix:
        if self._precision == "full":
            return pack_floats(weights)
        if self._precision == "int4":
            return pack_int4(weights, factors, layout_for(self._role, len(factors)), runner)
        return pack_bytes(weights, factors, runner)


def _blank_like(part: Matrix | BlockMatrix, outputs: int) -> Matrix | BlockMatrix:
    panels = zeros((outputs // PANEL, *part.panels.shape[1:]), part.panels.dtype)
    return replace(part, panels=panels, scales=zeros((outputs,)))

"""From a matrix of weights to the panels that the kernels read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native import ops
from stoker.backends.native.arrays import Floats, activations, zeros
from stoker.backends.native.batch import Batch
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.program import Matrix, Program
from stoker.backends.native.rotation import rotate

_ROWS_AT_ONCE = 256


def pack_floats(weights: NDArray[Any]) -> Matrix:
    """`weights` is `[outputs, inputs]`, and padded."""
    outputs, inputs = weights.shape
    panels = zeros((outputs // ops.PANEL, inputs, ops.PANEL))
    panels[...] = _as_panels(weights)
    return Matrix(panels, np.ones(outputs, np.float32))


def pack_bytes(weights: NDArray[Any], factors: Floats, runner: KernelRunner) -> Matrix:
    """Each row is multiplied by `factors`, rotated and quantised, by the kernels themselves."""
    outputs, inputs = weights.shape
    program = Program(Batch(_ROWS_AT_ONCE, _ROWS_AT_ONCE))
    x = activations(_ROWS_AT_ONCE, inputs)
    quantised = zeros((_ROWS_AT_ONCE,), ops.quantised_row(inputs))
    rotate(program, x, factors)
    program.quantise(x, quantised, as_weights=True)

    panels = zeros((outputs // ops.PANEL, inputs // 4, ops.PANEL), np.uint32)
    scales = zeros((outputs,))
    for start in range(0, outputs, _ROWS_AT_ONCE):
        count = min(outputs - start, _ROWS_AT_ONCE)
        x[:count] = weights[start : start + count]
        program.batch.fill(range(count))
        program.run(runner)
        values = quantised["runs"]["values"][:count].reshape(count, inputs)
        panels[start // ops.PANEL : (start + count) // ops.PANEL] = to_panels(values)
        scales[start : start + count] = quantised["scale"][:count]
    return Matrix(panels, scales)


def to_panels(values: NDArray[np.int8]) -> NDArray[np.uint32]:
    return _as_panels((values.view(np.uint8) + ops.WEIGHT_ZERO).view(np.uint32))


def _as_panels(words: NDArray[Any]) -> NDArray[Any]:
    return words.reshape(-1, ops.PANEL, words.shape[1]).transpose(0, 2, 1)

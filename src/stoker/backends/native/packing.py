"""From a matrix of weights to the panels that the kernels read."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native import ops
from stoker.backends.native.arrays import Floats, activations, zeros
from stoker.backends.native.batch import Batch
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.operands import Matrix
from stoker.backends.native.program import Program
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
    for start, count in _run_over(weights, program, x, runner):
        values = quantised["runs"]["values"][:count].reshape(count, inputs)
        panels[start // ops.PANEL : (start + count) // ops.PANEL] = to_panels(values)
        scales[start : start + count] = quantised["scale"][:count]
    return Matrix(panels, scales)


def pack_shorts(weights: NDArray[Any], runner: KernelRunner) -> Matrix:
    """At 16 bits, rows need no rotation."""
    outputs, inputs = weights.shape
    program = Program(Batch(_ROWS_AT_ONCE, _ROWS_AT_ONCE))
    x, rows = activations(_ROWS_AT_ONCE, inputs), zeros((_ROWS_AT_ONCE,), ops.short_row(inputs))
    program.quantise_shorts(x, rows)

    panels = zeros((outputs // ops.PANEL, inputs // 2, ops.PANEL), np.int32)
    scales = zeros((outputs,))
    for start, count in _run_over(weights, program, x, runner):
        words = rows["values"][:count].view(np.int32)
        panels[start // ops.PANEL : (start + count) // ops.PANEL] = _as_panels(words)
        scales[start : start + count] = rows["scale"][:count]
    return Matrix(panels, scales)


def rotated_rows(
    weights: NDArray[Any], factors: Floats, runner: KernelRunner
) -> Iterator[tuple[int, Floats]]:
    """Some rows at a time, after the index of the first. Each lot overwrites the one before."""
    program = Program(Batch(_ROWS_AT_ONCE, _ROWS_AT_ONCE))
    x = activations(_ROWS_AT_ONCE, weights.shape[1])
    rotate(program, x, factors)
    for start, count in _run_over(weights, program, x, runner):
        yield start, x[:count]


def _run_over(
    weights: NDArray[Any], program: Program, x: Floats, runner: KernelRunner
) -> Iterator[tuple[int, int]]:
    for start in range(0, len(weights), len(x)):
        count = min(len(weights) - start, len(x))
        x[:count] = weights[start : start + count]
        program.batch.fill(range(count))
        program.run(runner)
        yield start, count


def to_panels(values: NDArray[np.int8]) -> NDArray[np.uint32]:
    return _as_panels((values.view(np.uint8) + ops.WEIGHT_ZERO).view(np.uint32))


def _as_panels(words: NDArray[Any]) -> NDArray[Any]:
    return words.reshape(-1, ops.PANEL, words.shape[1]).transpose(0, 2, 1)

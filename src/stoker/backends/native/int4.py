"""`--precision int4`: rotated weights in blocks, in no more room than a Q4_K_M file takes."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native import ops
from stoker.backends.native.arrays import Floats, zeros
from stoker.backends.native.layouts import Blocks, Layout, pack_blocks
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.operands import BlockMatrix
from stoker.backends.native.packing import rotated_rows
from stoker.models.layers import Architecture
from stoker.models.tensor_shapes import EMBEDDING, HEAD

_BITS = {HEAD: 6} | dict.fromkeys(["q_proj", "k_proj", "v_proj", "qkv_proj", "down_proj"], 5)
"""For the matrices whose errors cost the most. The others have 4."""
_LEVELS = (-32, -25, -20, -16, -12, -9, -5, -2, 1, 4, 7, 10, 13, 17, 22, 28)
"""By Lloyd's algorithm, for blocks of normal values whose largest is made negative."""
_LARGEST_MULTIPLE = 127
_REACH = 32
"""No level of any layout is further from zero."""
_TINY = np.float32(1e-30)


def role_of(module: str, model: Architecture) -> str:
    """The module whose layout it takes: a table that is also the head needs the head's bits."""
    return HEAD if module == EMBEDDING and model.tied_head else module


def layout_for(module: str, inputs: int) -> Layout:
    bits, scaling = _BITS.get(module.rpartition(".")[2], 4), ops.MULTIPLES
    if inputs % ops.SUPER_BLOCK:  # Q4_K_M too has a bit more for these.
        bits, scaling = max(bits, 5), ops.HALVES
    if bits == 4:
        return Layout(4, scaling, -_LEVELS[0], table=bytes(each - _LEVELS[0] for each in _LEVELS))
    return Layout(bits, scaling, zero=1 << bits - 1)


def pack_int4(
    weights: NDArray[Any], factors: Floats, layout: Layout, runner: KernelRunner
) -> BlockMatrix:
    outputs, inputs = weights.shape
    panels = np.empty((outputs // ops.PANEL, ops.PANEL * layout.row_bytes(inputs)), np.uint8)
    scales = zeros((outputs,))
    for start, rows in rotated_rows(weights, factors, runner):
        end = start + len(rows)
        # That keeps the blocks' scales well within what 16-bit floats hold.
        scales[start:end] = np.maximum(np.abs(rows).max(1), _TINY) / _LARGEST_MULTIPLE
        scaled = rows / scales[start:end, None]
        scaled[~np.isfinite(scales[start:end])] = 0  # The row's scale alone makes its output NaN.
        blocks = _quantise(scaled.reshape(-1, ops.BLOCK), layout)
        panels[start // ops.PANEL : end // ops.PANEL] = pack_blocks(layout, blocks, len(rows))
    return BlockMatrix(panels, scales, layout)


def _quantise(x: Floats, layout: Layout) -> Blocks:
    """A block's largest value gives it a first scale, which least squares then improves."""
    codes, levels = _nearest(layout)
    largest = np.take_along_axis(x, np.abs(x).argmax(1)[:, None], 1)[:, 0]
    first = levels[_places(x, largest / np.float32(-layout.zero))]
    scales = np.einsum("ij,ij->i", x, first) / (np.einsum("ij,ij->i", first, first) + _TINY)
    if layout.scaling == ops.HALVES:
        halves = scales.astype(np.float16)
        return Blocks(codes[_places(x, halves.astype(np.float32))], halves)
    scales = scales.reshape(-1, ops.SUPER_BLOCK // ops.BLOCK)
    units = (np.abs(scales).max(1, keepdims=True) / _LARGEST_MULTIPLE).astype(np.float16)
    multiples = np.rint(scales / (units + _TINY)).clip(-_LARGEST_MULTIPLE, _LARGEST_MULTIPLE)
    places = _places(x, (multiples * units).ravel())
    return Blocks(codes[places], multiples.astype(np.int8), None, (units,))


def _places(x: Floats, scales: Floats) -> NDArray[np.intp]:
    """Where each value lies among the half steps, at which the nearest level can change."""
    steps = np.divide(2, scales, out=np.zeros_like(scales), where=np.abs(scales) > _TINY)
    places: Floats = x * steps[:, None]
    places += 2 * _REACH
    return places.clip(0, 4 * _REACH - 1, out=places).astype(np.intp)


@cache
def _nearest(layout: Layout) -> tuple[NDArray[np.uint8], Floats]:
    """For each place, the nearest level's stored code and the level itself."""
    levels = np.array(list(layout.table or range(1 << layout.bits)), np.float32) - layout.zero
    middles = (np.arange(4 * _REACH) + 0.5) / 2 - _REACH
    codes = np.abs(middles[:, None] - levels).argmin(1)
    return codes.astype(np.uint8), levels[codes]

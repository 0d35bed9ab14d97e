"""ggml's block types, taken apart into the numbers of our layouts. None of them changes."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.layouts import Blocks, Layout
from stoker.backends.native.ops import EXPONENTS, HALVES, MULTIPLES, WEIGHT_ZERO

Bytes: TypeAlias = NDArray[np.uint8]

_IQ4_VALUES = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_IQ4_TABLE = bytes(value + WEIGHT_ZERO for value in _IQ4_VALUES)
_FP4_DOUBLED = (0, 1, 2, 3, 4, 6, 8, 12)
_FP4_TABLE = bytes(12 + sign * value for sign in (1, -1) for value in _FP4_DOUBLED)


class BlockType(NamedTuple):
    layout: Layout
    split: Callable[[Bytes], Blocks]
    """It takes one of ggml's blocks in each row."""
    scale: float = 1.0
    """What all its weights are multiplied by."""


def _fields(data: Bytes, bits: int, group: int) -> Bytes:
    """Each `group` bytes give their lowest `bits` first, then their next, and so on."""
    word = np.dtype(f"u{min(group, 8)}")
    mask = int.from_bytes(bytes([2**bits - 1] * word.itemsize))
    words = np.ascontiguousarray(data).view(word)
    # A group as one item, so that NumPy's loops are long.
    fields = [(words >> shift & mask).view(f"V{group}") for shift in range(0, 8, bits)]
    return np.stack(fields, -1).view(np.uint8).reshape(len(data), -1)


def _bits(data: Bytes) -> Bytes:
    return np.unpackbits(data, axis=1, bitorder="little")


def _half(data: Bytes) -> NDArray[np.float16]:
    return data.view(np.float16)


def _q4_0(data: Bytes) -> Blocks:
    scale, codes = np.hsplit(data, [2])
    return Blocks(_fields(codes, 4, 16), _half(scale))


def _q4_1(data: Bytes) -> Blocks:
    scale, minimum, codes = np.hsplit(data, [2, 4])
    return Blocks(_fields(codes, 4, 16), _half(scale), _half(minimum))


def _q5_0(data: Bytes) -> Blocks:
    scale, high, low = np.hsplit(data, [2, 6])
    return Blocks(_fields(low, 4, 16) + _bits(high) * 16, _half(scale))


def _q5_1(data: Bytes) -> Blocks:
    scale, minimum, high, low = np.hsplit(data, [2, 4, 8])
    return Blocks(_fields(low, 4, 16) + _bits(high) * 16, _half(scale), _half(minimum))


def _q8_0(data: Bytes) -> Blocks:
    scale, codes = np.hsplit(data, [2])
    return Blocks(codes + WEIGHT_ZERO, _half(scale))


def _q2_k(data: Bytes) -> Blocks:
    both, codes, unit, minimum_unit = np.hsplit(data, [16, 80, 82])
    return Blocks(_fields(codes, 2, 32), both & 15, both >> 4, (_half(unit), -_half(minimum_unit)))


def _q3_k(data: Bytes) -> Blocks:
    high, low, scales_low, scales_high, unit = np.hsplit(data, [32, 96, 104, 108])
    scales = _fields(scales_low, 4, 8) + _fields(scales_high, 2, 4) * 16 - 32
    return Blocks(_fields(low, 2, 32) + _fields(high, 1, 32) * 4, scales, None, (_half(unit),))


def _with_six_bit_scales(head: Bytes, codes: Bytes) -> Blocks:
    """The first four scales and minimums have a byte each, whose top bits belong to the last."""
    unit, minimum_unit, scales, minimums, rest = np.hsplit(head, [2, 4, 8, 12])
    return Blocks(
        codes,
        np.hstack([scales & 63, rest & 15 | scales >> 6 << 4]),
        np.hstack([minimums & 63, rest >> 4 | minimums >> 6 << 4]),
        (_half(unit), -_half(minimum_unit)),
    )


def _q4_k(data: Bytes) -> Blocks:
    head, codes = np.hsplit(data, [16])
    return _with_six_bit_scales(head, _fields(codes, 4, 32))


def _q5_k(data: Bytes) -> Blocks:
    head, high, low = np.hsplit(data, [16, 48])
    return _with_six_bit_scales(head, _fields(low, 4, 32) + _fields(high, 1, 32) * 16)


def _q6_k(data: Bytes) -> Blocks:
    low, high, scales, unit = np.hsplit(data, [128, 192, 208])
    return Blocks(_fields(low, 4, 64) + _fields(high, 2, 32) * 16, scales, None, (_half(unit),))


def _iq4_xs(data: Bytes) -> Blocks:
    unit, scales_high, scales_low, codes = np.hsplit(data, [2, 4, 8])
    scales = _fields(scales_low, 4, 1) + _fields(scales_high, 2, 1) * 16 - 32
    return Blocks(_fields(codes, 4, 16), scales, None, (_half(unit),))


def _mxfp4(data: Bytes) -> Blocks:
    exponent, codes = np.hsplit(data, [1])
    return Blocks(_fields(codes, 4, 16), exponent)


BLOCK_TYPES = {
    "Q4_0": BlockType(Layout(4, HALVES, zero=8), _q4_0),
    "Q4_1": BlockType(Layout(4, HALVES, has_minimums=True), _q4_1),
    "Q5_0": BlockType(Layout(5, HALVES, zero=16), _q5_0),
    "Q5_1": BlockType(Layout(5, HALVES, has_minimums=True), _q5_1),
    "Q8_0": BlockType(Layout(8, HALVES, zero=WEIGHT_ZERO), _q8_0),
    "Q2_K": BlockType(Layout(4, MULTIPLES, sub_block=16, has_minimums=True), _q2_k),
    "Q3_K": BlockType(Layout(4, MULTIPLES, zero=4, sub_block=16), _q3_k),
    "Q4_K": BlockType(Layout(4, MULTIPLES, has_minimums=True), _q4_k),
    "Q5_K": BlockType(Layout(5, MULTIPLES, has_minimums=True), _q5_k),
    "Q6_K": BlockType(Layout(6, MULTIPLES, zero=32, sub_block=16), _q6_k),
    "IQ4_NL": BlockType(Layout(4, HALVES, zero=WEIGHT_ZERO, table=_IQ4_TABLE), _q4_0),
    "IQ4_XS": BlockType(Layout(4, MULTIPLES, zero=WEIGHT_ZERO, table=_IQ4_TABLE), _iq4_xs),
    "MXFP4": BlockType(Layout(4, EXPONENTS, zero=12, table=_FP4_TABLE), _mxfp4, scale=0.5),
}

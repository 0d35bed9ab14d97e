"""The rotation that lets one scale serve a whole row.

A language model's activations have a few huge channels, which would use up the 8 bits. So inputs
and weights are both rotated before they are quantised. That cancels in their product, and spreads
each outlier thinly. The rotation is random signs and a Hadamard transform over the largest power
of two that fits. If that is not the whole row, it is done at both ends, which overlap.
"""

import hashlib
from functools import cache

import numpy as np

from stoker.backends.native.arrays import Floats
from stoker.backends.native.kv_cache import KvShape
from stoker.backends.native.program import Program


def rotate(program: Program, x: Floats, factors: Floats) -> None:
    """Multiplies by `factors`, and then rotates."""
    width, block = x.shape[1], _block(x.shape[1])
    program.scale(x, factors * _signs(width, block))
    program.hadamard(x[:, :block], block)
    if block < width:
        program.scale(x[:, -block:], _signs(block, block))
        program.hadamard(x[:, -block:], block)


def unrotate(program: Program, x: Floats, factors: Floats) -> None:
    """Undoes the rotation, and then multiplies by `factors`."""
    width, block = x.shape[1], _block(x.shape[1])
    if block < width:
        program.hadamard(x[:, -block:], block)
        program.scale(x[:, -block:], _signs(block, block))
    program.hadamard(x[:, :block], block)
    program.scale(x, factors * _signs(width, block))


def head_block(head_size: int) -> int:
    """Heads get plain Hadamard transforms, in blocks of this size, which are their own inverse."""
    return head_size & -head_size


def rotate_heads(program: Program, heads: Floats, shape: KvShape) -> None:
    """Suits queries, keys and values to an 8-bit cache. On attention's output, it undoes that."""
    if shape.quantised:
        program.hadamard(heads, head_block(shape.head_size))


def head_gain(shape: KvShape) -> int:
    """`rotate_heads` is not normalised, so scores and outputs are this many times too large."""
    return head_block(shape.head_size) if shape.quantised else 1


def _block(width: int) -> int:
    return 1 << width.bit_length() - 1


@cache
def _signs(width: int, block: int) -> Floats:
    """They also normalise the transform that follows. A hash, unlike NumPy, never changes them."""
    bits = np.frombuffer(hashlib.shake_128(str(width).encode()).digest(width), np.uint8) & 1
    signs = np.where(bits, np.float32(1), np.float32(-1))
    signs[:block] /= np.sqrt(np.float32(block))
    return signs

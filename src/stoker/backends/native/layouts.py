"""How weights with a scale for every few inputs are stored. kernels/unpack.h reads them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native import ops
from stoker.backends.native.arrays import require

_EACH_BYTE = 0x01010101
_LARGEST_NARROW_WEIGHT = 32


@dataclass(frozen=True, slots=True)
class Layout:
    """A weight is (code - zero) * scale + minimum. Only what the kernels can run can be made."""

    bits: int
    scaling: int
    zero: int = 0
    sub_block: int = ops.BLOCK
    has_minimums: bool = False
    table: bytes = b""
    """If there is one, the code that each stored code stands for."""

    def __post_init__(self) -> None:
        require(self.bits in (4, 5, 6, 8) and self.sub_block in (16, 32), "no such layout")
        require(self.scaling in (ops.HALVES, ops.MULTIPLES, ops.EXPONENTS), "no such scaling")
        require(not self.table or (self.bits, len(self.table)) == (4, 16), "a table is unfit")
        if self.zero == ops.WEIGHT_ZERO or self.scaling == ops.EXPONENTS:
            require(not self.has_minimums, "this layout cannot have minimums")
        narrow = self.zero >= 0 and 0 < self.largest <= _LARGEST_NARROW_WEIGHT
        require(narrow or self.zero == ops.WEIGHT_ZERO, "a 16-bit sum could overflow")

    @classmethod
    def from_array(cls, array: NDArray[np.uint8]) -> "Layout":
        bits, scaling, zero, sub_block, has_minimums, *table = array.tolist()
        return cls(bits, scaling, zero, sub_block, bool(has_minimums), bytes(table))

    def to_array(self) -> NDArray[np.uint8]:
        numbers = self.bits, self.scaling, self.zero, self.sub_block, self.has_minimums
        return np.array([*numbers, *self.table], np.uint8)

    @property
    def largest(self) -> int:
        """The most that a code can differ from the zero."""
        return max(self.zero, max(self.table or [(1 << self.bits) - 1]) - self.zero)

    @property
    def struct(self) -> ops.LayoutStruct:
        codes = self.bits, self.sub_block, self.zero, self.largest
        table = bool(self.table), tuple(self.table)
        return ops.LayoutStruct(*codes, self.scaling, self.has_minimums, *table)

    @property
    def alignment(self) -> int:
        """A matrix's inputs are a multiple of this."""
        return ops.SUPER_BLOCK if self.scaling == ops.MULTIPLES else ops.ALIGNMENT

    def row_bytes(self, inputs: int) -> int:
        scale_bytes = inputs // self.sub_block * (2 if self.scaling == ops.HALVES else 1)
        if self.scaling == ops.MULTIPLES:
            scale_bytes += inputs // ops.SUPER_BLOCK * 2
        return scale_bytes * (1 + self.has_minimums) + inputs // 8 * self.bits


@dataclass(frozen=True, slots=True)
class Blocks:
    """The numbers of some rows, each array with their entries in order, in any shape."""

    codes: NDArray[np.uint8]
    scales: NDArray[Any]
    """16-bit floats, or bytes, as the layout's scaling says."""
    minimums: NDArray[Any] | None = None
    units: tuple[NDArray[np.float16], ...] = ()
    """What the scales are multiples of, and the minimums."""

    @property
    def finite(self) -> bool:
        floats = (each for each in (self.scales, self.minimums, *self.units) if each is not None)
        return all(np.isfinite(each).all() for each in floats)


def pack_blocks(layout: Layout, blocks: Blocks, rows: int) -> NDArray[np.uint8]:
    """[panel][bytes]"""
    words = np.ascontiguousarray(blocks.codes).reshape(rows, -1).view(np.uint32)
    inputs = 4 * words.shape[1]
    parts = [*blocks.units, blocks.scales]
    if blocks.minimums is not None:
        parts.append(np.ascontiguousarray(blocks.minimums).reshape(rows, -1).view(np.uint16))
    parts.append(_lines(words.reshape(-1, ops.BLOCK // 4), layout.bits))
    # [panel][bytes] each, in which any share of the inputs has that share of the bytes.
    parts = [_side_by_side(part.reshape(rows, -1)) for part in parts]
    whole, panels = inputs // ops.SUPER_BLOCK, rows // ops.PANEL
    steps = [part.shape[1] * ops.SUPER_BLOCK // inputs for part in parts]
    cut = [np.hsplit(part, [whole * step]) for part, step in zip(parts, steps, strict=True)]
    heads = [head.reshape(panels, whole, step) for (head, _), step in zip(cut, steps, strict=True)]
    return np.hstack([np.dstack(heads).reshape(panels, -1), *(tail for _, tail in cut)])


def _lines(words: NDArray[np.uint32], bits: int) -> NDArray[np.uint32]:
    """From a block's eight words in each row, to its `bits` words."""
    if bits == 8:
        return words
    lines = np.zeros((bits, len(words)), np.uint32)
    for index, word in enumerate(np.ascontiguousarray(words.T)):
        lines[index // 2] |= (word & 0x0F * _EACH_BYTE) << index % 2 * 4
        if bits > 4:
            line, shift = divmod(index * (bits - 4), 8)
            lines[4 + line] |= (word >> 4 & 0x0F * _EACH_BYTE) << shift
    return lines.T


def _side_by_side(entries: NDArray[Any]) -> NDArray[np.uint8]:
    panels = entries.reshape(-1, ops.PANEL, entries.shape[1]).transpose(0, 2, 1)
    return np.ascontiguousarray(panels).reshape(len(panels), -1).view(np.uint8)

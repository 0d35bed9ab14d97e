"""The two kinds of matrix, and the activations that one of blocks is multiplied with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native import ops
from stoker.backends.native.arrays import Floats, padded, times, zeros
from stoker.backends.native.layouts import Layout
from stoker.backends.weight_cache import NamedTensors

SUPER_BLOCK_TYPE = np.dtype(ops.SuperBlockStruct)


@dataclass(frozen=True, slots=True)
class Matrix:
    panels: NDArray[Any]
    """`[panel][word][output]`: unsigned words of four bytes, signed ones of shorts, or floats."""
    scales: Floats

    @property
    def quantised(self) -> bool:
        return bool(self.panels.dtype == np.uint32)

    @property
    def weight_bytes(self) -> int:
        return 1 if self.quantised else 2 if self.panels.dtype == np.int32 else 4

    @property
    def inputs(self) -> int:
        return int(self.panels.shape[1] * 4 // self.weight_bytes)

    @property
    def outputs(self) -> int:
        return len(self.panels) * ops.PANEL

    def stored_as(self, name: str) -> NamedTensors:
        yield f"{name}.panels", self.panels
        yield f"{name}.scales", self.scales


@dataclass(frozen=True, slots=True)
class BlockMatrix:
    panels: NDArray[np.uint8]
    """`[panel][byte]`"""
    scales: Floats
    layout: Layout

    @property
    def inputs(self) -> int:
        step = self.layout.alignment
        return int(self.panels.shape[1] // (ops.PANEL * self.layout.row_bytes(step)) * step)

    @property
    def outputs(self) -> int:
        return len(self.panels) * ops.PANEL

    def stored_as(self, name: str) -> NamedTensors:
        yield f"{name}.layout", self.layout.to_array()
        yield f"{name}.panels", self.panels
        yield f"{name}.scales", self.scales


def joined(parts: Iterable[Matrix | BlockMatrix], outputs: int) -> Matrix | BlockMatrix:
    """Their outputs follow each other, and are then padded. It holds one part at a time."""
    whole, start = None, 0
    for part in parts:
        if whole is None:
            panels = zeros(
                (padded(outputs) // ops.PANEL, *part.panels.shape[1:]), part.panels.dtype
            )
            whole = replace(part, panels=panels, scales=zeros((padded(outputs),)))
        end = start + part.outputs
        whole.panels[start // ops.PANEL : end // ops.PANEL] = part.panels
        whole.scales[start:end], start = part.scales, end
    assert whole is not None
    return whole


def stored_matrix(
    tensors: Mapping[str, NDArray[Any]], name: str, factor: float
) -> Matrix | BlockMatrix:
    """With its outputs multiplied by `factor`."""
    panels, scales = tensors[f"{name}.panels"], times(tensors[f"{name}.scales"], factor)
    if (layout := tensors.get(f"{name}.layout")) is None:
        return Matrix(panels, scales)
    return BlockMatrix(panels, scales, Layout.from_array(layout))


class BlockRows:
    """Room for so many rows of activations, quantised in blocks."""

    def __init__(self, rows: int, width: int) -> None:
        self.super_blocks = zeros((-(-width // ops.SUPER_BLOCK), rows), SUPER_BLOCK_TYPE)
        self.scales = zeros((rows,))

"""Multiplying by a weight matrix, in the way that OpenVINO expects of a language model."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import openvino.opset14 as op
from numpy.typing import NDArray

Node = Any
"""An OpenVINO node or one of its outputs."""


@dataclass(frozen=True, slots=True, eq=False)
class Matrix:
    """`[outputs, inputs]`. At int8 each row has a scale."""

    values: NDArray[Any]
    scales: NDArray[np.float32] | None


class Products(Protocol):
    def multiply(self, x: Node, matrix: Matrix) -> Node:
        """From `[tokens, inputs]` to `[tokens, outputs]`."""

    def look_up(self, rows: Node, matrix: Matrix) -> Node: ...


class DirectProducts:
    """OpenVINO widens int8 weights as it reads them, or with VNNI narrows the activations."""

    def __init__(self) -> None:
        # A tied embedding is used twice, and must stay one constant.
        self._constants: dict[Matrix, Node] = {}

    def multiply(self, x: Node, matrix: Matrix) -> Node:
        return op.matmul(x, self._constant(matrix), False, True)

    def look_up(self, rows: Node, matrix: Matrix) -> Node:
        return op.gather(self._constant(matrix), rows, 0)

    def _constant(self, matrix: Matrix) -> Node:
        if matrix not in self._constants:
            self._constants[matrix] = as_constant(matrix)
        return self._constants[matrix]


def as_constant(matrix: Matrix) -> Node:
    values = op.constant(matrix.values, shared_memory=True)
    if matrix.scales is None:
        return values
    return op.multiply(op.convert(values, "f32"), matrix.scales)

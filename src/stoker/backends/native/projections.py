"""Which of a model's matrices make up one matmul, and how they are padded in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import pad, pad_groups, padded
from stoker.backends.native.ops import HEAD_ALIGNMENT
from stoker.models.tensor_shapes import Shape

_ROWS_AT_ONCE = 2**13


@dataclass(frozen=True, slots=True)
class Projection:
    name: str
    modules: tuple[str, ...]
    """Their outputs follow each other. They all take the same inputs."""
    output_head: int | None = None
    """If outputs are heads of this size, each head is padded, and otherwise each module."""
    input_heads: tuple[int, int] | None = None
    """If inputs are heads, which are padded: how many, and their size."""
    exact: bool = False
    """It stays in float32."""

    @classmethod
    def of(
        cls, module: str, *, input_heads: tuple[int, int] | None = None, exact: bool = False
    ) -> Self:
        return cls(module, (module,), input_heads=input_heads, exact=exact)

    def outputs(self, shapes: Mapping[str, Shape]) -> int:
        """With each module's padding."""
        return sum(self.padded_outputs(shapes[f"{module}.weight"][0]) for module in self.modules)

    def padded_outputs(self, count: int) -> int:
        """How many outputs `pad_outputs` makes of one module's `count`."""
        return len(self.pad_outputs(np.empty(count, bool)))

    def lots(self, shapes: Mapping[str, Shape]) -> Iterator[tuple[int, str, slice]]:
        """The rows to read at a time, since a table or a stack of experts takes gigabytes.

        Each lot comes after its module's index, and the name of its tensor.
        """
        step = _ROWS_AT_ONCE * (self.output_head or 1)
        for index, module in enumerate(self.modules):
            name = f"{module}.weight"
            for start in range(0, shapes[name][0], step):
                yield index, name, slice(start, start + step)

    def pad_outputs(self, array: NDArray[Any]) -> NDArray[Any]:
        """One module's, along the first axis."""
        return pad_heads(array, self.output_head) if self.output_head else pad(array)

    def pad_inputs(self, matrix: NDArray[Any]) -> NDArray[Any]:
        return pad(pad_heads(matrix, self.input_heads[1], 1) if self.input_heads else matrix, 1)


def padded_head(size: int) -> int:
    return padded(size, HEAD_ALIGNMENT)


def pad_heads(array: NDArray[Any], size: int, axis: int = 0) -> NDArray[Any]:
    return pad_groups(array, size, padded_head(size), axis)

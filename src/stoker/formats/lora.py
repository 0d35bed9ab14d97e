"""A LoRA adapter, whichever kind of file holds it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import ModelError, UnsupportedModelError

Shape: TypeAlias = tuple[int, ...]
Factors: TypeAlias = tuple[NDArray[np.float32], NDArray[np.float32]]
"""A, of [rank, inputs], and B, of [outputs, rank]."""

_RANKS_AT_ONCE = 16
"""The kernels pad A to so many rows."""


@dataclass(frozen=True, slots=True, eq=False)
class Update:
    """What is added to one matrix: `scale` * B @ A."""

    outputs: int
    inputs: int
    rank: int
    scale: float
    is_table: bool
    """It is for an embedding, whose inputs are the tokens."""
    read: Callable[[], Factors]

    @property
    def memory(self) -> int:
        """About the bytes that it takes once loaded."""
        return 4 * (
            (self.rank + -self.rank % _RANKS_AT_ONCE) * self.inputs + self.rank * self.outputs
        )


@dataclass(frozen=True, slots=True)
class Lora:
    """All but the weights, which each update reads when asked."""

    file: Path
    base: str | None
    """The path or hub name of the model that it was trained on, if it says."""
    updates: Mapping[str, Update]
    """By the name that the file gives the module."""
    architecture: str | None = None
    """llama.cpp's name for it. Only a GGUF file has one."""
    frozen: list[str] = field(default_factory=list)
    """The modules whose untrained weights the file holds too."""

    @property
    def memory(self) -> int:
        return sum(update.memory for update in self.updates.values())


def sizes_of(file: Path, module: str, a: Shape | None, b: Shape | None) -> tuple[int, int, int]:
    """The outputs, inputs and rank of an update whose factors have these shapes."""
    if a is None or b is None:
        raise ModelError(f"{file} has only one of the two matrices for {module}. Save it again.")
    if len(a) > 2 or len(b) > 2:
        raise unsupported(f"{file} adapts {module}, which is not a single matrix.")
    if len(a) != 2 or len(b) != 2 or a[0] != b[1] or 0 in (*a, *b):
        raise ModelError(
            f"In {file}, the matrices for {module} have the shapes {list(a)} and {list(b)}, which "
            "do not fit each other. Save it again, with its weights gathered if they were sharded."
        )
    return b[0], a[1], a[0]


def unsupported(cause: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{cause} Stoker does not apply such an adapter. Merge it into its base model with PEFT's "
        "merge_and_unload(), and save that."
    )

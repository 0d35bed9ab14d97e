"""A tower's weights, checked against its description and offered under its own names."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import ModelError
from stoker.models.tensor_shapes import Shape
from stoker.models.vision.description import Projector, Tower, Vision

PATCHES, POSITIONS = "patch_proj", "positions"


@dataclass(frozen=True, slots=True)
class Source:
    """The stored tensors that make one of ours."""

    stored: tuple[str, ...]
    arrange: Callable[[NDArray[np.float32]], NDArray[np.float32]] = np.asarray
    """It gets them joined along their first axis. What it returns is reshaped."""
    copies: int = 1
    """How many times the size of ours they are."""


class TowerTensors:
    def __init__(
        self,
        tower: Tower,
        sources: Mapping[str, Source],
        stored_shapes: Mapping[str, Shape],
        read_stored: Callable[[str], NDArray[Any]],
        *,
        origin: Path,
        fingerprint: str,
    ) -> None:
        self.tower, self.origin, self.fingerprint = tower, origin, fingerprint
        self.shapes = dict(tower_shapes(tower))
        self._sources, self._read_stored = sources, read_stored
        for name, shape in self.shapes.items():
            source = sources[name]
            for missing in (each for each in source.stored if each not in stored_shapes):
                raise ModelError(f"The weights in {origin} lack the vision tower's {missing}.")
            found = sum(math.prod(stored_shapes[each]) for each in source.stored)
            if found != math.prod(shape) * source.copies:
                raise ModelError(
                    f"{source.stored[0]} in {origin} has the shape "
                    f"{list(stored_shapes[source.stored[0]])}, which does not fit the model."
                )

    def read(self, name: str) -> NDArray[np.float32]:
        source = self._sources[name]
        parts = [self._read_stored(each).astype(np.float32) for each in source.stored]
        return source.arrange(np.concatenate(parts)).reshape(self.shapes[name])


class StoredVision(NamedTuple):
    vision: Vision
    tensors: TowerTensors


def tower_shapes(tower: Tower) -> Iterator[tuple[str, Shape]]:
    """A patch's inputs are by channel, row and column. An RMS norm's weights are its gains."""
    width = tower.width
    yield from _biased(PATCHES, width, 3 * tower.patch**2)
    yield f"{POSITIONS}.weight", (tower.grid, tower.grid, width)
    for index in range(tower.layers):
        at = f"layers.{index}"
        yield from _biased(f"{at}.attention_norm", width)
        yield from _biased(f"{at}.qkv_proj", 3 * width, width)
        yield from _biased(f"{at}.o_proj", width, width)
        yield from _biased(f"{at}.mlp_norm", width)
        yield from _biased(f"{at}.up_proj", tower.mlp_width, width)
        yield from _biased(f"{at}.down_proj", width, tower.mlp_width)
    for index, projector in enumerate(tower.projectors):
        yield from _projector_shapes(tower, projector, f"projectors.{index}")


def weights_and_biases(modules: Mapping[str, str | tuple[str, ...]]) -> dict[str, Source]:
    """For each of our modules, the stored one or those that are joined."""
    return {
        f"{ours}.{part}": Source(
            tuple(f"{each}.{part}" for each in ((stored,) if isinstance(stored, str) else stored))
        )
        for ours, stored in modules.items()
        for part in ("weight", "bias")
    }


def _projector_shapes(tower: Tower, projector: Projector, at: str) -> Iterator[tuple[str, Shape]]:
    merged = tower.merged_width(projector)
    if projector.patch_norm:
        yield from _biased(f"{at}.patch_norm", tower.width)
    if projector.token_norm == "layer":
        yield from _biased(f"{at}.token_norm", merged)
    elif projector.token_norm == "rms":
        yield f"{at}.token_norm.weight", (merged,)
    if projector.mlp:
        yield from _biased(f"{at}.up_proj", merged, merged)
        yield f"{at}.out_proj.bias", (tower.output_width,)
    yield f"{at}.out_proj.weight", (tower.output_width, merged)


def _biased(module: str, *shape: int) -> Iterator[tuple[str, Shape]]:
    yield f"{module}.weight", shape
    yield f"{module}.bias", shape[:1]

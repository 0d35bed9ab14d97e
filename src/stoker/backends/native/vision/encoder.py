"""From a span of a prompt to its embeddings, and the memory that this takes."""

import math
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from stoker.backends.native.library import KernelRunner
from stoker.backends.native.vision.patches import Patches
from stoker.backends.native.vision.pixels import TileCutter
from stoker.backends.native.vision.tower import SLAB_ROWS, VisionTower, kv_shape, most_patches
from stoker.core.backend import Encoding
from stoker.core.images import MediaSpan
from stoker.core.models import LoadOptions
from stoker.models.vision.description import Vision
from stoker.models.vision.tensors import tower_shapes

_EMBEDDING_CACHE_BYTES = 32 * 2**20
_PIXEL_BYTES = 64 * 2**20
"""An image of the usual size, decoded and cut."""


class TileEncoder:
    def __init__(
        self,
        vision: Vision,
        tensors: Mapping[str, NDArray[Any]],
        runner: KernelRunner,
        options: LoadOptions,
    ) -> None:
        self._vision, quantised = vision, options.precision != "full"
        self._tower = VisionTower(vision, tensors, runner, options.threads, quantised=quantised)
        self._cutter = TileCutter(vision.tiler)

    def encode(self, span: MediaSpan) -> Encoding:
        pixels = yield from self._cutter.pixels(span)
        return (yield from self._tower.encode(Patches(self._vision, span.tile, pixels)))


def media_tokens(vision: Vision) -> int:
    return max(_EMBEDDING_CACHE_BYTES // _token_bytes(vision), vision.tiler.largest_tile)


def vision_bytes(vision: Vision, options: LoadOptions) -> int:
    """Its weights, the work on its largest tile, and the embeddings that the engine keeps."""
    tower, quantised = vision.tower, options.precision != "full"
    weights = sum(
        math.prod(shape) * (4 if not quantised else 1 if name.startswith("layers.") else 2)
        for name, shape in tower_shapes(tower)
    )
    patch = 4 * tower.width + kv_shape(tower, quantised=quantised).token_bytes
    slab = SLAB_ROWS * 5 * (tower.mlp_width + 10 * tower.width)
    embeddings = media_tokens(vision) * _token_bytes(vision)
    return weights + most_patches(vision) * patch + slab + embeddings + _PIXEL_BYTES


def _token_bytes(vision: Vision) -> int:
    return 4 * vision.tower.output_width * len(vision.tower.projectors)

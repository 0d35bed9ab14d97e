"""How each family resizes an image and cuts it into tiles, and the text that goes around them."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

from stoker.core.images import ImageFile, ImageProcessor, Tile

if TYPE_CHECKING:
    from PIL.Image import Image

Box: TypeAlias = tuple[int, int, int, int]


class Tiler(ImageProcessor, Protocol):
    @property
    def largest_tile(self) -> int:
        """In tokens."""

    def cut(self, image: ImageFile, decoded: "Image") -> "list[Image]":
        """The pixels of each tile that `lay_out` gives."""


@dataclass(frozen=True, slots=True)
class GridTiler:
    """Idefics3's: a grid of squares, and then the whole image as one more. At low detail there is
    only that."""

    side: int
    """Of a tile, in pixels."""
    tile: Tile
    longest_edge: int | None
    """What the image is scaled to, up or down, before it is cut. None makes no grid."""
    resample: int

    marker = placeholder = "<image>"
    frame = ("", "")

    @property
    def largest_tile(self) -> int:
        return self.tile.tokens

    def lay_out(self, image: ImageFile) -> tuple[str | Tile, ...]:
        around, parts = "<fake_token_around_image>", list[str | Tile]()
        rows, columns = self._grid(image)
        for row in range(1, rows + 1):
            for column in range(1, columns + 1):
                parts += f"{around}<row_{row}_col_{column}>", self.tile
            parts.append("\n" if row < rows else "\n\n")
        return (*parts, f"{around}<global-img>", self.tile, around)

    def cut(self, image: ImageFile, decoded: "Image") -> "list[Image]":
        side, (rows, columns) = self.side, self._grid(image)
        if self.longest_edge:
            decoded = decoded.resize(_scaled(image, self.longest_edge), self.resample)
        if rows:
            decoded = decoded.resize((columns * side, rows * side), self.resample)
        squares = map(decoded.crop, _boxes(rows, columns, side, side, decoded.size))
        return [*squares, decoded.resize((side, side), self.resample)]

    def _grid(self, image: ImageFile) -> tuple[int, int]:
        if image.detail == "low" or not self.longest_edge:
            return 0, 0
        width, height = _scaled(image, self.longest_edge)
        along = math.ceil(max(width, height) / self.side)
        across = max(math.ceil(_other_edge(along * self.side, width, height) / self.side), 1)
        if along == 1:
            return 0, 0
        return (across, along) if width >= height else (along, across)


@dataclass(frozen=True, slots=True)
class PanAndScanTiler:
    """Gemma 3's: the whole image as one square. At high detail, some crops of a long one follow."""

    side: int
    tile: Tile
    resample: int
    always_crops: bool = False
    """Unless the detail is low."""
    smallest_crop: int = 256
    most_crops: int = 4
    least_ratio: float = 1.2

    marker = "<start_of_image>"
    placeholder = "<image_soft_token>"
    frame = ("", "")

    @property
    def largest_tile(self) -> int:
        return self.tile.tokens

    def lay_out(self, image: ImageFile) -> tuple[str | Tile, ...]:
        square = (f"\n\n{self.marker}", self.tile, "<end_of_image>\n\n")
        if not (crops := self._crops(image)):
            return square
        # These are the words that the model was trained on.
        opening = (
            "Here is the original image ",
            *square,
            " and here are some crops to help you see better",
        )
        return opening + (" ", *square) * len(crops)

    def cut(self, image: ImageFile, decoded: "Image") -> "list[Image]":
        views = [decoded, *map(decoded.crop, self._crops(image))]
        return [view.resize((self.side, self.side), self.resample) for view in views]

    def _crops(self, image: ImageFile) -> list[Box]:
        size = width, height = image.width, image.height
        short, long = sorted(size)
        wanted = image.detail == "high" or (self.always_crops and image.detail == "auto")
        if not wanted or long / short < self.least_ratio:
            return []
        count = min(math.floor(long / short + 0.5), long // self.smallest_crop)
        count = min(max(count, 2), self.most_crops)
        if min(length := math.ceil(long / count), short) < self.smallest_crop:
            return []
        if width >= height:
            return _boxes(1, count, length, height, size)
        return _boxes(count, 1, width, length, size)


_MOST_TOKENS = {"low": 256, "auto": 2048, "high": 4096}
"""Attention grows with the square of a tile. Qwen's own limit, 16,384, takes many minutes."""


@dataclass(frozen=True, slots=True)
class ScalingTiler:
    """Qwen's: one tile, of the image's own shape and as near to its size as the limits allow."""

    step: int
    """The side of a token, in pixels."""
    least_pixels: int
    most_pixels: int
    resample: int

    marker = placeholder = "<|image_pad|>"
    frame = ("<|vision_start|>", "<|vision_end|>")

    @property
    def largest_tile(self) -> int:
        return _MOST_TOKENS["high"]

    def lay_out(self, image: ImageFile) -> tuple[str | Tile, ...]:
        return (self._tile(image),)

    def cut(self, image: ImageFile, decoded: "Image") -> "list[Image]":
        tile = self._tile(image)
        return [decoded.resize((tile.columns * self.step, tile.rows * self.step), self.resample)]

    def _tile(self, image: ImageFile) -> Tile:
        step, edges, area = self.step, (image.height, image.width), image.height * image.width
        limit = _MOST_TOKENS[image.detail]
        most = min(self.most_pixels, limit * step**2)
        least = min(self.least_pixels, most)
        rows, columns = (round(edge / step) for edge in edges)
        if rows * columns * step**2 > most:
            rows, columns = (math.floor(edge / math.sqrt(area / most) / step) for edge in edges)
        elif rows * columns * step**2 < least:
            rows, columns = (math.ceil(edge * math.sqrt(least / area) / step) for edge in edges)
        # A strip that is thinner than a token is squeezed, where transformers refuses it.
        rows = min(max(rows, 1), limit)
        return Tile(rows, min(max(columns, 1), limit // rows))


def _scaled(image: ImageFile, longest: int) -> tuple[int, int]:
    other = _other_edge(longest, image.width, image.height)
    other = max(other + other % 2, 1)
    return (longest, other) if image.width >= image.height else (other, longest)


def _other_edge(longest: int, width: int, height: int) -> int:
    """It rounds as transformers does, or a pixel's difference could add a row of tiles."""
    ratio = width / height
    return int(longest / ratio if width >= height else longest * ratio)


def _boxes(rows: int, columns: int, width: int, height: int, within: tuple[int, int]) -> list[Box]:
    corners = ((column * width, row * height) for row in range(rows) for column in range(columns))
    return [(x, y, min(x + width, within[0]), min(y + height, within[1])) for x, y in corners]

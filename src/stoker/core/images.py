"""An image in a prompt: its file, and the tiles and tokens that a model makes of it."""

from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias

Detail: TypeAlias = Literal["auto", "low", "high"]


@dataclass(frozen=True, slots=True)
class ImageFile:
    """The server proves that it decodes. A worker decodes it only if no cache stands in for it."""

    data: bytes = field(repr=False)
    width: int
    """This and the height are in pixels, once it is upright."""
    height: int
    detail: Detail = "auto"


@dataclass(frozen=True, slots=True)
class Tile:
    """A part of an image that is encoded alone, into a grid of tokens."""

    rows: int
    columns: int

    @property
    def tokens(self) -> int:
        return self.rows * self.columns


@dataclass(frozen=True, slots=True)
class MediaSpan:
    """The placeholder tokens of a prompt that stand for one tile."""

    start: int
    tile: Tile
    digest: bytes
    """A hash of the image's data, its detail and the tile's index."""
    image: ImageFile
    index: int
    """Of the tile among its image's."""

    @property
    def length(self) -> int:
        return self.tile.tokens

    @property
    def end(self) -> int:
        return self.start + self.length


class ImageProcessor(Protocol):
    """How a model that reads images has them in its prompt. Texts spell control tokens."""

    @property
    def marker(self) -> str:
        """What its chat template writes for an image, and `lay_out` replaces."""

    @property
    def frame(self) -> tuple[str, str]:
        """What its chat template writes before and after the marker."""

    @property
    def placeholder(self) -> str:
        """The token that holds the place of each of a tile's. A GGUF's vocabulary may lack it."""

    def lay_out(self, image: ImageFile) -> tuple[str | Tile, ...]:
        """Its tiles, with the text around them. It looks only at the size and the detail."""

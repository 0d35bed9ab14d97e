"""The parts of which vision towers are made. A family lists them, and a back end builds them."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from stoker.models.layers import Activation
from stoker.models.rotary import Rotary
from stoker.models.vision.tiling import Tiler

Colour: TypeAlias = tuple[float, float, float]


@dataclass(frozen=True, slots=True)
class Projector:
    """Makes a token's embedding of a square of patches."""

    after: int
    """How many of the tower's layers come before it."""
    patch_norm: bool = True
    pooled: bool = False
    """The patches are averaged, and not put side by side."""
    token_norm: Literal["layer", "rms"] | None = None
    mlp: bool = False
    """It has two matrices with biases, and a GELU between them. Otherwise it has one, with none."""


@dataclass(frozen=True, slots=True)
class Tower:
    """A vision transformer, with a norm before each branch and a bias in each matrix."""

    layers: int
    width: int
    heads: int
    mlp_width: int
    activation: Activation
    epsilon: float
    patch: int
    """The side of a patch, in pixels."""
    merge: int
    """The side of a token, in patches."""
    grid: int
    """The side of the learnt position embeddings, in patches. They are stretched to fit a tile."""
    projectors: tuple[Projector, ...]
    """The first gives the embeddings. What the others give is added after the decoder's first
    layers, one for each: Qwen3-VL's DeepStack."""
    output_width: int
    rotary: Rotary | None = None
    """The first half of its pairs turn with a patch's row, and the others with its column."""

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    def merged_width(self, projector: Projector) -> int:
        return self.width if projector.pooled else self.width * self.merge**2


@dataclass(frozen=True, slots=True)
class Vision:
    tiler: Tiler
    tower: Tower
    scale: float
    """A pixel's bytes are multiplied by this, and then normalised by the next two."""
    mean: Colour
    deviation: Colour
    two_way: bool = False
    """In the decoder, a tile's tokens attend to its later ones too."""
    sections: tuple[int, int, int] | None = None
    """For multi-axis positions (M-RoPE): how many of the decoder's rotary pairs turn with time,
    with a token's row and with its column. They are interleaved."""

"""What depends on a token's position: rotary angles, and the centres of biased keys."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats, zeros
from stoker.backends.native.ops import AXES, SPAN_TOKENS
from stoker.backends.native.rotation import head_block
from stoker.models.rotary import Rotary


class Angles:
    """Cosines and sines by position. Tables are filled as far as sequences have reached."""

    def __init__(self, context: int, sections: tuple[int, int, int] | None = None) -> None:
        """`sections` are as in `Vision`."""
        self._context, self._sections = context, sections
        self._tables: dict[Rotary, Floats] = {}
        self._filled = 0

    def table(self, rotary: Rotary) -> Floats:
        if rotary not in self._tables:
            self._tables[rotary] = zeros((self._context, 2, len(rotary.frequencies)))
            self._filled = 0
        return self._tables[rotary]

    def axes(self, rotary: Rotary) -> NDArray[np.int32] | None:
        """Pairs take the axes in turn, until the rows' or the columns' section is full."""
        if not self._sections:
            return None
        axes = np.zeros(len(rotary.frequencies), np.int32)
        for axis in range(1, AXES):
            axes[axis : AXES * self._sections[axis] : AXES] = axis
        return axes

    def reach(self, length: int) -> None:
        while self._filled < min(length, self._context):
            end = min(self._filled + SPAN_TOKENS, self._context)
            for rotary, table in self._tables.items():
                table[self._filled : end] = _waves(rotary, np.arange(self._filled, end))
            self._filled = end


def _waves(rotary: Rotary, positions: NDArray[np.intp]) -> NDArray[np.float64]:
    # Models were trained on angles that are rounded to float32.
    angles = np.outer(positions.astype(np.float32), np.array(rotary.frequencies, np.float32))
    waves = np.stack([wave(angles, dtype=np.float64) for wave in (np.cos, np.sin)], 1)
    rate, period = rotary.growth or (0, 1)
    amplitudes = rotary.amplitude * (1 + rate * np.log1p(positions // period))
    scaled: NDArray[np.float64] = waves * amplitudes[:, None, None]
    return scaled


def steadiness(rotary: Rotary) -> NDArray[np.float64]:
    """For each pair of channels, how much of a constant is left once averaged over a span."""
    turns = np.array(rotary.frequencies, np.float64) * (SPAN_TOKENS / (2 * np.pi))
    left: NDArray[np.float64] = np.sinc(turns)
    return left


def key_centres(bias: Floats, rotary: Rotary | None, context: int) -> Floats:
    """What a bias `[kv_heads, head_size]` adds to the cached keys of each span, on average.

    Qwen2's is hundreds of times the size of the rest of a key, and would use up the 8 bits.
    """
    middles = np.arange(0, context, SPAN_TOKENS) + (SPAN_TOKENS - 1) / 2
    centres = np.repeat(bias[None].astype(np.float64), len(middles), 0)
    if rotary:
        pairs = len(rotary.frequencies)
        turns = np.exp(1j * np.outer(middles, rotary.frequencies)) * steadiness(rotary)
        turned = (bias[:, :pairs] + 1j * bias[:, pairs : 2 * pairs]) * turns[:, None]
        centres[..., : 2 * pairs] = np.concatenate([turned.real, turned.imag], -1)
        centres[..., : 2 * pairs] *= rotary.amplitude
    block = head_block(bias.shape[1])
    hadamard = reduce(np.kron, [np.array([[1.0, 1.0], [1.0, -1.0]])] * (block.bit_length() - 1))
    rotated: NDArray[np.float64] = centres.reshape(-1, block) @ hadamard
    return rotated.reshape(centres.shape).astype(np.float32)

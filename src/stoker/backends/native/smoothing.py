"""Evening out the channels of a matmul before it is quantised, with no calibration data.

With a rotation, the error of x . w grows with |x| |w|. Dividing a channel of x and multiplying
that of w by the same factor leaves the product alone, and makes |x| |w| least once both have the
same typical size in every channel. Those of activations are estimated from the weights that make
them. This is SmoothQuant's idea (Xiao et al., 2022).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats

_FLOOR = 0.02
"""Of the mean size. An estimate near zero is not trusted."""
_TINY = np.finfo(np.float32).tiny
_ROWS_AT_ONCE = 256


def smoothing_factors(x_sizes: Floats, w_sizes: Floats) -> Floats:
    """What to multiply w by, and divide x by."""
    factors: Floats = np.sqrt(relative(x_sizes) / relative(w_sizes))
    return factors


def output_sizes(weights: NDArray[Any], input_sizes: Floats) -> Floats:
    """The typical size of each output, if the inputs are independent."""
    squares = [np.square(rows * input_sizes).sum(1) for rows in _in_parts(weights)]
    sizes: Floats = np.sqrt(np.concatenate(squares))
    return sizes


def column_sizes(weights: NDArray[Any]) -> Floats:
    sizes: Floats = np.sqrt(sum(np.square(rows).sum(0) for rows in _in_parts(weights)))
    return sizes


def _in_parts(weights: NDArray[Any]) -> Iterator[Floats]:
    for start in range(0, len(weights), _ROWS_AT_ONCE):
        yield weights[start : start + _ROWS_AT_ONCE].astype(np.float32)


def relative(sizes: Floats) -> Floats:
    mean = sizes.mean(-1, keepdims=True)
    shares: Floats = sizes / np.maximum(mean, _TINY) + np.float32(_FLOOR)
    return shares

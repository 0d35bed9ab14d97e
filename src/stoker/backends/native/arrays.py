"""Arrays as the kernels want them: padded, aligned, and in huge pages where they are large."""

import math
import mmap
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stoker.backends.native.ops import ALIGNMENT
from stoker.core.memory import prefer_huge_pages

Floats: TypeAlias = NDArray[np.float32]

_CACHE_LINE = 64
_HUGE_PAGE = 2 * 2**20


def require(condition: object, message: str) -> None:
    """Guards the C from a fault in the Python. Unlike `assert`, it cannot be switched off."""
    if not condition:
        raise ValueError(message)


def padded(size: int, step: int = ALIGNMENT) -> int:
    return size + -size % step


def zeros(shape: tuple[int, ...], kind: DTypeLike = np.float32) -> NDArray[Any]:
    """The system commits a large one as it is written."""
    size = math.prod(shape) * np.dtype(kind).itemsize
    if size < _HUGE_PAGE:
        spacious = np.zeros(size + _CACHE_LINE, np.uint8)
        return np.ndarray(shape, kind, spacious, -spacious.ctypes.data % _CACHE_LINE)
    if sys.platform == "win32":
        memory = mmap.mmap(-1, size)
    else:  # Shared memory, the default, gets no huge pages.
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    prefer_huge_pages(memory)
    return np.ndarray(shape, kind, memory)


def activations(rows: int, width: int) -> Floats:
    """Rows lie a little more than `width` apart, or they would compete for the same cache sets."""
    return zeros((rows, width + _CACHE_LINE // 4))[:, :width]


def pad_groups(array: NDArray[Any], group: int, size: int, axis: int = 0) -> NDArray[Any]:
    """Follows each `group` entries along an axis with zeros, until they make `size`."""
    if group == size:
        return array
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    groups = array.reshape(*before, -1, group, *after)
    result = np.zeros((*before, groups.shape[axis], size, *after), array.dtype)
    result[(slice(None),) * (axis + 1) + (slice(group),)] = groups
    return result.reshape(*before, -1, *after)


def pad(array: NDArray[Any], axis: int = 0) -> NDArray[Any]:
    return pad_groups(array, array.shape[axis], padded(array.shape[axis]), axis)


def times(values: Floats, factor: float) -> Floats:
    """It makes no copy for a factor of 1."""
    return values if factor == 1 else values * np.float32(factor)

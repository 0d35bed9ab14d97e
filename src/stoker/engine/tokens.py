"""Token ids in a packed array, so that comparing and searching them runs in C."""

from array import array
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    Tokens: TypeAlias = array[int]
else:
    Tokens = array

TOKEN_BYTES = 4


def pack(tokens: Iterable[int]) -> Tokens:
    return array("I", tokens)


def shared_length(one: ArrayLike, other: ArrayLike) -> int:
    """How many leading values the two have in common."""
    left, right = np.asarray(one), np.asarray(other)
    length = min(len(left), len(right))
    different = np.flatnonzero(left[:length] != right[:length])
    return int(different[0]) if len(different) else length

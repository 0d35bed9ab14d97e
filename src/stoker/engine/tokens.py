"""Token ids in a packed array, so that comparing and searching them runs in C."""

from array import array
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    Tokens: TypeAlias = array[int]
else:
    Tokens = array

TOKEN_BYTES = 4


def pack(tokens: Iterable[int]) -> Tokens:
    return array("I", tokens)


def shared_length(one: Tokens | bytes, other: Tokens | bytes) -> int:
    """How many leading tokens the two have in common."""
    left, right = np.frombuffer(one, np.uint32), np.frombuffer(other, np.uint32)
    length = min(len(left), len(right))
    different = np.flatnonzero(left[:length] != right[:length])
    return int(different[0]) if len(different) else length

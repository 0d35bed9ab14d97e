"""The seam between the engine loop and the kernels: tokens in, logits out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NewType, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Logits: TypeAlias = NDArray[np.float32]
Handle = NewType("Handle", int)
"""Names one sequence's computed state inside a back end."""
MAX_SEQUENCES = 64


@dataclass(frozen=True, slots=True)
class Chunk:
    handle: Handle
    tokens: Sequence[int]
    """Appended to what the sequence already holds. Never empty."""
    logit_count: int
    """How many of the last tokens need logits. May be zero."""


@dataclass(frozen=True, slots=True)
class Limits:
    context: int
    """The longest sequence. One of this length always fits when no other exists."""
    vocabulary: int
    capacity: int
    """The room, in tokens, that all sequences share."""
    max_handles: int
    """How many handles may exist at once. At least two."""
    batch_tokens: int
    """The most tokens in one `forward`, beyond which it gets no faster."""
    memory: int
    """The bytes that the worker holds when all of `capacity` is in use."""
    rewinds: bool
    """Whether state is kept token by token, so that any prefix can be forked, kept or exported.

    Where it is not (recurrent layers, a window that forgets), `fork` and `export` take only a whole
    sequence and `truncate` is never called.
    """

    @property
    def max_sequences(self) -> int:
        """How many sequences run at once. Half of the handles are left to the prefix cache."""
        return min(MAX_SEQUENCES, self.batch_tokens, max(self.max_handles // 2, 1))


class Backend(Protocol):
    """Synchronous, and used from one thread. The caller stays within `limits` and `room`."""

    @property
    def limits(self) -> Limits: ...

    @property
    def fingerprint(self) -> str | None:
        """Differs whenever exported state would: weights, precision, library and layout.

        None if state cannot be exported.
        """

    def create(self) -> Handle:
        """Starts an empty sequence."""

    def fork(self, source: Handle, length: int) -> Handle:
        """Starts a sequence that holds the first `length` tokens of another."""

    def truncate(self, handle: Handle, length: int) -> None: ...

    def free(self, handle: Handle) -> None: ...

    def free_tokens(self) -> int:
        """Tokens of capacity not in use. Where a fork copies state, it can leave this negative."""

    def cost(self, handle: Handle, count: int) -> int:
        """At most how much room appending `count` tokens would take."""

    def forward(self, chunks: Sequence[Chunk]) -> Logits:
        """Runs one chunk each of some sequences, and returns the wanted rows in order.

        The result is the caller's to overwrite, and is valid until the next call.
        """

    def export(self, handle: Handle, start: int, end: int) -> bytes:
        """The state of a range of tokens.

        If the back end `rewinds`, both ends are multiples of `SEGMENT_TOKENS`.
        """

    def restore(self, handle: Handle, end: int, state: bytes) -> bool:
        """Appends exported state, which takes the sequence to `end` tokens.

        Returns False, with the sequence as it was, if the state is not usable.
        """


SEGMENT_TOKENS = 64

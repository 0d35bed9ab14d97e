"""The seam between the engine loop and the kernels: tokens in, logits out."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NewType, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from stoker.core.images import MediaSpan

Logits: TypeAlias = NDArray[np.float32]
Embeddings: TypeAlias = NDArray[np.float32]
"""What a vision tower makes of a tile: an item for each of its tokens."""
Handle = NewType("Handle", int)
"""Names one sequence's computed state inside a back end."""

MAX_SEQUENCES = 64
MAX_DRAFT_TOKENS = 15
BLOCK_TOKENS = 64
"""The unit in which the KV cache is evicted, resized and saved. Every page size divides it."""


def floor_to_block(tokens: int) -> int:
    return tokens - tokens % BLOCK_TOKENS


@dataclass(frozen=True, slots=True)
class Chunk:
    handle: Handle
    tokens: Sequence[int]
    """Appended to what the sequence already holds. Never empty."""
    logit_count: int
    """How many of the last tokens need logits. May be zero."""
    draft_count: int = 0
    """How many of the last tokens are drafts. If any are, the back end can roll this chunk back,
    at least to its start, until the next `forward` or the handle's next use."""
    adapter: str | None = None
    """As in `EngineRequest`. It is the same in all chunks of a sequence."""
    media: Sequence[MediaSpan] = ()
    """All of the sequence's, since earlier ones may shift its positions."""
    embeddings: Mapping[int, Embeddings] = field(default_factory=dict)
    """Of the spans that it reaches into, by their start."""


@dataclass(frozen=True, order=True, slots=True)
class Segment:
    """A range of a sequence, as it is saved."""

    start: int
    end: int
    partial: bool = False
    """It lacks the state of some layers, so a sequence cannot go on from its end."""


@dataclass(frozen=True, slots=True)
class Reservation:
    """A sequence that will grow to `length` tokens, the first `shared` of them from `source`.

    `source` need not have computed those yet, if it has a reservation in the same call.
    """

    source: Handle | None
    shared: int
    length: int


@dataclass(frozen=True, slots=True)
class Sparsity:
    """How much of a mixture of experts a step reads. A dense model has the defaults."""

    share: float = 0.0
    """Of the weights that one token takes, those that are in experts."""
    chance: float = 1.0
    """That a token takes a given expert."""

    def passes(self, tokens: int) -> float:
        """The weights that so many tokens are expected to take, over those that one takes."""
        experts = (1 - (1 - self.chance) ** max(tokens, 1)) / self.chance
        return 1 + self.share * (experts - 1)


@dataclass(frozen=True, slots=True)
class Limits:
    context: int
    """The longest sequence. One of this length always fits when no other exists."""
    vocabulary: int
    capacity: int
    """The size of the KV cache, in tokens, to begin with. It never shrinks below this."""
    max_handles: int
    """How many handles may exist at once. At least two."""
    batch_tokens: int
    """The most tokens in one `forward`, beyond which it gets no faster."""
    memory: int
    """The bytes that the worker holds when all of `capacity` is in use."""
    max_growth: int = 0
    """How many tokens `resize` can add to `capacity`. A multiple of `BLOCK_TOKENS`."""
    token_bytes: int = 0
    """What each of those adds to `memory`."""
    max_draft_tokens: int = MAX_DRAFT_TOKENS
    """The largest `draft_count`."""
    needs_checkpoints: bool = False
    """Whether a turn boundary can be resumed from only if the sequence was forked there."""
    state_tokens: int = 0
    """The most capacity that a sequence takes beside its tokens, for windows or recurrent state."""
    sparsity: Sparsity = Sparsity()
    media_tokens: int = 0
    """The most tokens whose `Embeddings` may be held at once. Any one span fits."""
    two_way_media: bool = False
    """Whether a span's tokens attend to its later ones, so that no chunk may end inside a span.
    One chunk of a batch may pass `batch_tokens` for that, if it starts in that span."""

    @property
    def reads_images(self) -> bool:
        """If so, the back end is a `MediaEncoder` too."""
        return self.media_tokens > 0

    @property
    def max_sequences(self) -> int:
        """How many sequences run at once. Half of the handles are left to the prefix cache."""
        return min(MAX_SEQUENCES, self.batch_tokens, max(self.max_handles // 2, 1))


class Backend(Protocol):
    """Synchronous, and used from one thread. The caller stays within `limits` and `free_tokens`."""

    @property
    def limits(self) -> Limits: ...

    @property
    def fingerprint(self) -> str | None:
        """Differs whenever exported state would: weights, precision, library and layout.

        None if state cannot be exported.
        """

    def forward(self, chunks: Sequence[Chunk]) -> Logits:
        """Runs one chunk each of some sequences, and returns the wanted logits in order.

        The result is the caller's to overwrite, and is valid until the next call.
        """

    # Sequences

    def create(self) -> Handle:
        """Starts an empty sequence."""

    def resume_point(self, handle: Handle, position: int) -> int:
        """The nearest position, at or before this one, from which a sequence can go on.

        Attention can resume anywhere. Recurrent state can only from its end, from a point kept for
        a draft, or else from 0. `position` is at most the sequence's length.
        """

    def fork(self, source: Handle, length: int) -> Handle:
        """Starts a sequence that holds another's tokens up to a resume point other than 0."""

    def truncate(self, handle: Handle, length: int) -> None:
        """Cuts a sequence back to a resume point other than 0."""

    def free(self, handle: Handle) -> None: ...

    # Capacity

    def free_tokens(self) -> int:
        """Capacity that is not in use. Where a fork copies state, it can leave this negative."""

    def tokens_to_append(self, handle: Handle, count: int) -> int:
        """At most how many free tokens it would take to append `count` tokens."""

    def tokens_required(self, reservations: Iterable[Reservation]) -> int:
        """The capacity that these sequences would take if there were no others."""

    def resize(self, growth: int) -> None:
        """Makes the capacity `limits.capacity + growth`, and returns any rest to the system.

        `growth` is a multiple of `BLOCK_TOKENS`, up to `limits.max_growth`. What is in use fits.
        """

    # Saving

    def segments(self, handle: Handle, saved: int, end: int) -> list[Segment]:
        """In which to export a sequence towards the resume point `end`, given `saved` on disk.

        They are consecutive, the first starts at `saved` or before, and the last is not partial.
        Attention is cut into whole blocks. State that cannot be cut is one segment from 0.
        """

    def export(self, handle: Handle, segment: Segment) -> bytes:
        """The state of one of its `segments`."""

    def restore(self, handle: Handle, segment: Segment, state: bytes) -> bool:
        """Appends a segment that starts at the sequence's end.

        Returns False, with the sequence as it was, if the state is not usable.
        """


Encoding: TypeAlias = Generator[None, None, Embeddings]


@runtime_checkable
class MediaEncoder(Protocol):
    def encode(self, span: MediaSpan) -> Encoding:
        """It yields after each short piece of work, and `forward` may be called in between.

        Starting another abandons it. It raises a `StokerError` if the image is at fault.
        """

"""The second, smaller seam to other people's kernels: tokens in, one vector for each text out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Vectors: TypeAlias = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Text:
    tokens: NDArray[np.int32]
    """Framed as the model expects. Never empty."""
    second_segment: int = 0
    """How many of the last tokens have BERT's token type 1: in a pair, the document's."""


@dataclass(frozen=True, slots=True)
class EncoderOutput:
    """One batch's part of a request's vectors. They leave the worker as soon as they are made."""

    request_id: int
    indices: list[int]
    vectors: Vectors
    last: bool


@dataclass(frozen=True, slots=True)
class EncoderLimits:
    context: int
    """The longest text."""
    width: int
    """The numbers in a vector. A reranker's is its one score."""
    batch_tokens: int
    """The most in a batch of several texts."""
    batch_texts: int
    memory: int
    """The bytes that the worker holds at the most."""
    padded: bool = True
    """Whether each text of a batch counts, and costs, as much as the longest."""
    vocabulary: int | None = None


class Encoder(Protocol):
    """Synchronous, and used from one thread. It keeps nothing from one call to the next."""

    @property
    def limits(self) -> EncoderLimits: ...

    def encode(self, texts: Sequence[Text]) -> Vectors:
        """A row for each text: pooled and not yet normalised, or a reranker's raw score.

        A row does not depend on the other texts. The result is valid until the next call.
        """


@dataclass(frozen=True, slots=True)
class EmbeddingRequest:
    model: str | None
    texts: Sequence[str]
    dimensions: int | None = None
    truncate: bool | None = None
    """None leaves it to the server's setting."""
    input_type: Literal["query", "document"] | None = None
    """A hint: it chooses a prompt, if the model has one for the purpose."""
    prompt_name: str | None = None
    low_priority: bool = False
    """As in `Options`."""


@dataclass(frozen=True, slots=True)
class RerankRequest:
    model: str | None
    query: str
    documents: Sequence[str]
    truncate: bool | None = None
    document_tokens: int | None = None
    """Each document is cut to this many."""


@dataclass(frozen=True, slots=True)
class EncoderResult:
    """The answer to either request: a row for each text or document."""

    model: str
    vectors: Vectors
    tokens: int
    ignored: tuple[str, ...] = ()
    cut: tuple[str, ...] = ()
    """The inputs that were too long, and were truncated."""
    load_seconds: float = 0.0

"""The third seam to the kernels: a recording in, 30 seconds at a time, and timed text out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stoker.core.events import TokenLogprob

Samples: TypeAlias = NDArray[np.int16]
"""Mono, at `SAMPLE_RATE`."""

SAMPLE_RATE = 16_000
WINDOW_SAMPLES = 30 * SAMPLE_RATE
TICK_SAMPLES = 320
"""The step between two timestamp tokens, and between two of the encoder's states."""
WINDOW_TICKS = WINDOW_SAMPLES // TICK_SAMPLES


@dataclass(frozen=True, slots=True)
class TranscriptionRequest:
    model: str | None
    audio: IO[bytes]
    translate: bool = False
    """Into English."""
    languages: tuple[str, ...] = ()
    """The codes of those that may be spoken. Empty leaves it to the model."""
    prompt: str = ""
    temperature: float = 0.0
    """At 0, a window that comes out badly is tried again at higher ones."""
    seed: int | None = None
    word_times: bool = False
    ignored: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class SpeechTokens:
    """A model's control tokens. Text comes before `end`, and timestamps after `no_timestamps`."""

    end: int
    start: int
    previous: int
    translate: int
    transcribe: int
    no_speech: int
    no_timestamps: int
    languages: Mapping[str, int]
    """Empty for a model that knows only English."""
    suppressed: tuple[int, ...] = ()

    @property
    def first_timestamp(self) -> int:
        return self.no_timestamps + 1


@dataclass(frozen=True, slots=True)
class Window:
    """A stretch of a recording, with all that a worker needs to transcribe it."""

    samples: Samples
    offset: int
    """The samples that come before it."""
    history: tuple[int, ...]
    """The prompt's tokens, and then those of the latest segments."""
    languages: tuple[str, ...]
    translate: bool
    temperature: float
    seed: int | None
    word_times: bool
    owner: str


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Segment:
    """Its times are seconds into the recording."""

    text: str
    start: float
    end: float
    tokens: tuple[int, ...]
    """With its timestamps."""
    logprobs: tuple[TokenLogprob, ...]
    """Of its text."""
    words: tuple[Word, ...] = ()


@dataclass(frozen=True, slots=True)
class Passage:
    """What was heard in one window."""

    offset: int
    consumed: int
    """The next window starts so many samples later, so that no word is cut in two."""
    segments: tuple[Segment, ...]
    language: str
    temperature: float
    mean_logprob: float
    compression_ratio: float
    no_speech_probability: float
    encoder_seconds: float
    decoder_seconds: float

    @property
    def text_tokens(self) -> int:
        return sum(len(segment.logprobs) for segment in self.segments)


@dataclass(slots=True)
class Transcript:
    passages: list[Passage] = field(default_factory=list)
    language: str = "en"
    seconds: float = 0.0

    @property
    def segments(self) -> list[Segment]:
        return [segment for passage in self.passages for segment in passage.segments]

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments).lstrip()


@dataclass(frozen=True, slots=True)
class SpeechLimits:
    context: int
    """The decoder's. Half is for what came before a window, and half for the window's own text."""
    memory: int
    """The bytes that the worker holds at the most."""


class SpeechModel(Protocol):
    """Synchronous, and used from one thread. It holds one window."""

    @property
    def limits(self) -> SpeechLimits: ...

    def listen(self, samples: Samples) -> Iterator[None]:
        """Encodes a window. It yields between its parts, where it may be paused or dropped."""

    def decode(self, tokens: Sequence[int], position: int) -> NDArray[np.float32]:
        """The logits after these tokens, put from `position` on. Valid until the next call."""

    def alignment(self, count: int) -> NDArray[np.float32]:
        """`[head][token][tick]`: the scores with which the last call's tokens met the window."""

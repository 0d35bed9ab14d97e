"""What the server and a worker say to each other: pickles, each behind its length."""

import pickle
from dataclasses import dataclass
from typing import TypeAlias

from stoker.core.backend import Limits
from stoker.core.encoder import EncoderLimits, EncoderOutput, Text
from stoker.core.engine import EngineOutput, EngineRequest, EngineStats
from stoker.core.errors import StokerError
from stoker.core.models import EngineOptions, LoadOptions, ModelSource
from stoker.core.speech import Passage, SpeechLimits, Window

HEADER_BYTES = 4


@dataclass(frozen=True, slots=True)
class Load:
    source: ModelSource
    options: LoadOptions
    engine: EngineOptions
    end_tokens: frozenset[int] = frozenset()
    """They depend on the template, which only the server reads."""
    draft: ModelSource | None = None


@dataclass(frozen=True, slots=True)
class Submit:
    requests: tuple[EngineRequest, ...]


@dataclass(frozen=True, slots=True)
class Encode:
    request_id: int
    texts: list[Text]
    low_priority: bool = False


@dataclass(frozen=True, slots=True)
class Transcribe:
    request_id: int
    window: Window


@dataclass(frozen=True, slots=True)
class Pause:
    """Leave the cores to another worker after this step, until `Resume`."""


@dataclass(frozen=True, slots=True)
class Resume:
    pass


@dataclass(frozen=True, slots=True)
class Cancel:
    request_ids: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Resize:
    """Make the KV cache this many tokens larger than it was at first."""

    growth: int


@dataclass(frozen=True, slots=True)
class LoadAdapter:
    source: ModelSource


@dataclass(frozen=True, slots=True)
class UnloadAdapter:
    """No request that uses it is open."""

    key: str


@dataclass(frozen=True, slots=True)
class Stop:
    """Save what is worth keeping, then exit."""


@dataclass(frozen=True, slots=True)
class Granted:
    """The answer to `Claim`."""


@dataclass(frozen=True, slots=True)
class Spawned:
    """In a virtual environment on Windows, the process that was started is only a launcher."""

    pid: int


@dataclass(frozen=True, slots=True)
class Claim:
    """A loading worker is about to take this many bytes in all, and waits until they are free."""

    memory: int


@dataclass(frozen=True, slots=True)
class Converted:
    """A loading worker has converted this part of its weights."""

    fraction: float


@dataclass(frozen=True, slots=True)
class Refused:
    request_id: int
    error: StokerError


@dataclass(frozen=True, slots=True)
class Ready:
    limits: Limits | EncoderLimits | SpeechLimits
    backend: str


@dataclass(frozen=True, slots=True)
class Stepped:
    outputs: list[EngineOutput]
    stats: EngineStats
    admitted: list[int]
    """The ids of the requests that this step took out of the queue."""
    growth_wanted: int = 0


@dataclass(frozen=True, slots=True)
class Resized:
    """The answer to `Resize`."""

    growth: int


@dataclass(frozen=True, slots=True)
class AdapterLoaded:
    """The answer to `LoadAdapter`."""

    result: str | StokerError
    """The key by which requests name it, or why it is not loaded."""


@dataclass(frozen=True, slots=True)
class Encoded:
    outputs: list[EncoderOutput]
    stats: EngineStats


@dataclass(frozen=True, slots=True)
class Transcribed:
    results: dict[int, Passage | StokerError]


@dataclass(frozen=True, slots=True)
class Paused:
    """The answer to `Pause`."""


@dataclass(frozen=True, slots=True)
class Logged:
    level: int
    text: str


@dataclass(frozen=True, slots=True)
class GaveUp:
    error: StokerError


Command: TypeAlias = (
    Load
    | Granted
    | LoadAdapter
    | UnloadAdapter
    | Submit
    | Encode
    | Transcribe
    | Cancel
    | Pause
    | Resume
    | Resize
    | Stop
)
Report: TypeAlias = (
    Spawned
    | Claim
    | Converted
    | Ready
    | Refused
    | Stepped
    | Resized
    | AdapterLoaded
    | Encoded
    | Transcribed
    | Paused
    | Logged
    | GaveUp
)


def frame(message: Command | Report) -> bytes:
    payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(payload).to_bytes(HEADER_BYTES) + payload

"""What goes into the store and comes out of it. Free of SQLAlchemy, which is imported late."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from stoker.core.errors import StokerError
from stoker.core.events import Usage
from stoker.core.requests import Json

JobKind: TypeAlias = Literal["batch", "response"]


@dataclass(frozen=True, slots=True)
class Stored:
    response: Json
    input: list[Json]
    """The whole conversation before the response's output."""


@dataclass(frozen=True, slots=True)
class NewJob:
    id: str
    owner: str
    kind: JobKind
    endpoint: str
    window_seconds: float
    """For how long its lines may be run."""
    kept_seconds: float
    """For how long it and its files are kept once it has ended."""
    input_bytes: int
    settings: Json


@dataclass(frozen=True, slots=True)
class NewLine:
    number: int
    custom_id: str | int | None
    model: str
    rank: bytes
    """A job's lines for one model are run in this order."""
    request: bytes


class LineKey(NamedTuple):
    job_id: str
    number: int


@dataclass(frozen=True, slots=True)
class Line:
    """A request that is still to be answered."""

    key: LineKey
    owner: str
    kind: JobKind
    endpoint: str
    custom_id: str | int | None
    model: str
    request: bytes


@dataclass(frozen=True, slots=True)
class Result:
    """All that is written when a line ends, in one transaction."""

    key: LineKey
    failed: bool
    entry: bytes = b""
    """A batch's line in its output file, or in its error file."""
    usage: Usage | None = None
    stored: Stored | None = None
    amendment: Json | None = None
    """The fields that change in a background response that has no output."""


@dataclass(frozen=True, slots=True)
class Holdings:
    """What one owner has in the store, stored responses aside."""

    files: int
    batches: int
    unfinished_jobs: int
    bytes: int


class AbandonedError(StokerError):
    def __init__(self) -> None:
        super().__init__("Storing this took so long that it was given up. Send it again.")


class StoreError(StokerError):
    code = "store_unavailable"

    def __init__(self, reason: str, *, in_file: bool = True, full: bool = False) -> None:
        kind, flag = ("file", "--data-dir") if in_file else ("database", "--store-url")
        cure = "Free some space" if full else "Mend it"
        super().__init__(
            f"The {kind} of stored responses, files and batches cannot be used: {reason}. {cure}, "
            f"or start Stoker with another {flag}. A response with `store: false` does not need it."
        )
        self.status = 507 if full else 500
        self.reason = reason

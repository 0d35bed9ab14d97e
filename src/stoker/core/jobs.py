"""Stored files and batches, as the store has them and the dialects describe them."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from stoker.core.events import Usage
from stoker.core.requests import Json

Status: TypeAlias = Literal[
    "validating", "in_progress", "cancelling", "completed", "cancelled", "expired"
]
UNFINISHED: tuple[Status, ...] = ("validating", "in_progress", "cancelling")


@dataclass(frozen=True, slots=True)
class StoredFile:
    id: str
    name: str
    purpose: str
    size: int
    created_at: float
    expires_at: float


@dataclass(frozen=True, slots=True)
class Batch:
    id: str
    endpoint: str
    status: Status
    settings: Json
    """What it repeats of the request that made it."""
    models: list[str]
    total: int
    completed: int
    failed: int
    usage: Usage
    created_at: float
    deadline: float
    started_at: float | None
    cancelling_at: float | None
    ended_at: float | None
    output_file_id: str | None
    """This and the next are given once it has ended, if there is such a line."""
    error_file_id: str | None

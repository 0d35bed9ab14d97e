"""What goes into the store and comes out of it. Free of SQLAlchemy, which is imported late."""

from dataclasses import dataclass

from stoker.core.errors import StokerError
from stoker.core.requests import Json


@dataclass(frozen=True, slots=True)
class Stored:
    response: Json
    input: list[Json]
    """The whole conversation before the response's output."""


class StoreError(StokerError):
    code = "store_unavailable"

    def __init__(self, reason: str, *, in_file: bool = True) -> None:
        kind, flag = ("file", "--data-dir") if in_file else ("database", "--store-url")
        super().__init__(
            f"The {kind} of stored responses cannot be used: {reason}. Send `store: false`, or "
            f"start Stoker with another {flag}."
        )

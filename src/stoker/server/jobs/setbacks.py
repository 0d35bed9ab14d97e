"""Which failures are a line's own, and what the runner does about the others."""

import time
from collections.abc import Iterable

from stoker.core.errors import (
    CrashedInRequestError,
    ModelError,
    ModelNotFoundError,
    NonFiniteVectorsError,
    StokerError,
)
from stoker.server.store import StoreError
from stoker.server.store.records import Line, LineKey

_REST_SECONDS = 30


class Setbacks:
    def __init__(self) -> None:
        self._resting: dict[str, tuple[float, StokerError]] = {}
        self._suspects = 0
        self._crashed_alone: set[LineKey] = set()

    @property
    def one_at_a_time(self) -> bool:
        """After a crash, as many lines run alone as were in it, to find the one that caused it."""
        return self._suspects > 0

    def usable(self, models: Iterable[str]) -> list[str]:
        now = time.monotonic()
        return [
            each for each in models if each not in self._resting or self._resting[each][0] < now
        ]

    def reason(self, model: str) -> StokerError | None:
        """Why its last line could not be run."""
        return self._resting[model][1] if model in self._resting else None

    def note_end(self, line: Line) -> None:
        self._resting.pop(line.model, None)
        self._crashed_alone.discard(line.key)
        self._suspects = max(self._suspects - 1, 0)

    def should_retry(self, line: Line, error: StokerError, *, alone: bool) -> bool:
        """If so, the line's model rests for a while."""
        if isinstance(error, CrashedInRequestError):
            if not alone:
                self._suspects += 1
            elif line.key in self._crashed_alone:
                return False
            else:
                self._crashed_alone.add(line.key)  # Once may be chance.
        elif not _may_pass(line, error):
            return False
        self._resting[line.model] = time.monotonic() + (error.retry_after or _REST_SECONDS), error
        return True


def _may_pass(line: Line, error: StokerError) -> bool:
    if error.retry_after or isinstance(error, StoreError):
        return True
    if isinstance(error, NonFiniteVectorsError):
        return False
    # A batch says why it waits. A background response has no way to, and so fails.
    return line.kind == "batch" and isinstance(error, ModelError | ModelNotFoundError)

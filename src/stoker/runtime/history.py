"""A model's loads and failures, and the back-off before its next restart."""

import time
from dataclasses import dataclass

_RESET_AFTER_SECONDS = 30
"""After this long without a crash, the back-off resets."""
_BACK_OFF_SECONDS = (0, 1, 2, 4, 8, 16, 32, 60)


@dataclass(slots=True)
class History:
    loads: int = 0
    load_seconds: float = 0.0
    failures: int = 0
    down: str | None = None
    """Why its last worker failed, until another is ready."""
    _streak: int = 0
    _retry_at: float = 0.0

    @property
    def wait(self) -> float:
        return max(self._retry_at - time.monotonic(), 0)

    def note_load(self, seconds: float) -> None:
        self.loads += 1
        self.load_seconds += seconds
        self.down = None

    def note_failure(self, reason: str, *, lived: float) -> None:
        if lived >= _RESET_AFTER_SECONDS:
            self._streak = 0
        self._retry_at = time.monotonic() + _BACK_OFF_SECONDS[self._streak]
        self._streak = min(self._streak + 1, len(_BACK_OFF_SECONDS) - 1)
        self.failures += 1
        self.down = reason

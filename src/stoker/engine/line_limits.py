"""Ends a code completion where it leaves its block, or at a line's end once time is up."""

from collections.abc import Callable

from stoker.core.requests import LineLimits


class LineWatcher:
    def __init__(self, limits: LineLimits, clock: Callable[[], float]) -> None:
        self._limits = limits
        self._clock = clock
        self._started: float | None = None
        self._missing = 0
        """The indentation that the current line still owes. The first line owes none."""
        self.reached = False

    def admit(self, text: str) -> str:
        """The part of a token's text that comes before the limit."""
        now = self._clock()
        self._started = now if self._started is None else self._started
        is_late = self._limits.seconds is not None and now - self._started > self._limits.seconds
        for at, character in enumerate(text):
            if self._missing and character not in " \t":
                self.reached = True
                return text[:at]
            if character == "\n" and is_late:
                self.reached = True
                return text[: at + 1]
            self._missing = self._limits.indent if character == "\n" else max(self._missing - 1, 0)
        return text

"""What the terminal chat prints: replies to standard output, and all else to standard error."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Screen:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._spinner = self._console.status("")
        self._in_reasoning = False
        self._in_line = False

    @contextmanager
    def reply(self) -> Iterator[None]:
        """Shows a spinner until something is written, and ends the last line."""
        self._in_reasoning = False
        if self._console.is_terminal:
            self._spinner.start()
        try:
            yield
        finally:
            self._spinner.stop()
            self._end_line()

    def write(self, text: str, *, reasoning: bool = False) -> None:
        self._spinner.stop()
        if self._in_reasoning and not reasoning:
            self._end_line()
            self._console.line()
        self._in_reasoning, self._in_line = reasoning, not text.endswith("\n")
        if reasoning:
            self._console.out(harmless(text), style="dim", end="")
        else:
            print(harmless(text) if sys.stdout.isatty() else text, end="", flush=True)

    def note(self, text: str, style: str = "dim") -> None:
        self._spinner.stop()
        self._end_line()
        self._console.out(harmless(text), style=style)

    def _end_line(self) -> None:
        if self._in_line:
            self._in_line = False
            print(file=sys.stderr if self._in_reasoning else sys.stdout, flush=True)


def harmless(text: str) -> str:
    """A terminal obeys control characters, and so would obey the model."""
    return _CONTROL.sub("", text)

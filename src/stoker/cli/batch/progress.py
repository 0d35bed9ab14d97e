"""What a job shows on standard error: a bar on a terminal, and plain lines elsewhere."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic
from typing import NamedTuple

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from stoker.cli.terminal.screen import harmless
from stoker.core.requests import Json

_LINE_SECONDS = 10
_WINDOW_SECONDS = 120
"""Speed is that of the recent past, as a job slows down while people use the server."""


class Counts(NamedTuple):
    finished: int
    failed: int


class _Sample(NamedTuple):
    at: float
    lines: int
    tokens: int


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._total = 0
        self._batch_id = ""
        self._samples: deque[_Sample] = deque()
        self._pause = ""
        self._printed_at = float("-inf")

    def note(self, text: str) -> None:
        self._console.out(harmless(text))

    @contextmanager
    def showing(self, total: int) -> Iterator[None]:
        self._total = total
        try:
            yield
        finally:
            self._live.stop()

    def update(self, earlier: Counts, batch: Json, pause: str) -> None:
        """`earlier` lines were finished before this batch. `pause` is why it is not going on."""
        counts = batch["request_counts"]
        done = min(earlier.finished + counts["completed"] + counts["failed"], self._total)
        if pause != self._pause:
            self.note(f"Paused. {pause}" if pause else "Going on.")
        if pause or batch["id"] != self._batch_id:
            self._samples.clear()
        self._pause, self._batch_id = pause, batch["id"]
        self._sample(_Sample(monotonic(), done, batch["usage"]["output_tokens"]))
        failed = [f"{count:,} failed"] if (count := earlier.failed + counts["failed"]) else []
        pace = ["paused"] if pause else self._pace()
        self._show(done, ", ".join([f"{done:,} of {self._total:,} lines", *failed, *pace]))

    def _sample(self, now: _Sample) -> None:
        self._samples.append(now)
        # The window stretches back to the last finished line, however slow lines are.
        while now.at - self._samples[0].at > _WINDOW_SECONDS and self._samples[1].lines < now.lines:
            self._samples.popleft()

    def _pace(self) -> list[str]:
        then, now = self._samples[0], self._samples[-1]
        seconds, lines = now.at - then.at, now.lines - then.lines
        if not (seconds and lines > 0):
            return []
        rate, tokens = lines / seconds, (now.tokens - then.tokens) / seconds
        return [
            f"{rate:,.1f} lines/s" if rate >= 1 else f"{1 / rate:,.1f} s/line",
            *([f"{tokens:,.0f} tokens/s"] if tokens else []),
            f"{duration((self._total - now.lines) / rate)} left",
        ]

    def _show(self, done: int, text: str) -> None:
        if self._console.is_interactive:
            row = Table.grid(padding=(0, 1))
            row.add_row(ProgressBar(self._total, done, width=15), text)
            self._live.start()
            self._live.update(row, refresh=True)
        elif monotonic() - self._printed_at >= _LINE_SECONDS:
            self._printed_at = monotonic()
            self.note(text)


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))

"""Shows how far a worker has got with converting its weights."""

import logging
import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 5


class LoadProgress:
    """A bar on a terminal, and elsewhere a line in the log every few seconds."""

    def __init__(self, model_id: str) -> None:
        self._label = f"{model_id}: Preparing the weights"
        self._draws = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        self._bar: Progress | None = None
        self._last_line = time.monotonic()

    def show(self, fraction: float) -> None:
        if fraction >= 1:
            self.close()
        elif self._draws:
            self._bar = self._bar or self._open_bar()
            self._bar.update(self._bar.task_ids[0], completed=fraction)
        elif time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            log.info("%s, %.0f%%", self._label, 100 * fraction)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _open_bar(self) -> "Progress":
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        bar.add_task(escape(self._label), total=1)
        bar.start()
        return bar

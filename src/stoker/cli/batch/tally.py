"""What is said of a job's results once they are written."""

from collections import Counter
from collections.abc import Iterator

from stoker.cli.batch.records import listed
from stoker.core.requests import Json

_MOST_SHOWN = 5
_MOST_IGNORED = 100
_LONGEST_SHOWN = 300


class Tally:
    def __init__(self) -> None:
        self.lines = 0
        self.failed = 0
        self._first_failures: list[str] = []
        self._ignored: Counter[str] = Counter()

    def add(self, line: int, result: Json, failure: str | None) -> None:
        self.lines += 1
        self.failed += failure is not None
        if failure is not None and self.failed <= _MOST_SHOWN:
            self._first_failures.append(f"Line {line}: {' '.join(failure.split())}")
        if len(self._ignored) < _MOST_IGNORED:
            self._ignored.update((result["response"] or {}).get("ignored", ()))

    def remarks(self) -> Iterator[str]:
        if self._ignored:
            yield f"These parameters had no effect: {listed(list(self._ignored))}."
        for failure in self._first_failures:
            yield failure if len(failure) <= _LONGEST_SHOWN else f"{failure[:_LONGEST_SHOWN]}…"
        if self.failed > _MOST_SHOWN:
            yield f"And {self.failed - _MOST_SHOWN:,} more."

"""Splitting delimited text into rows, so that a stray quote spoils only its own line."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

ONE_COLUMN = "\x1f"
"""The delimiter of a file that has none, whose commas are part of its text."""
_LONGEST_CELL = 2**23


class Row(NamedTuple):
    line: int
    cells: list[str]
    misquoted: bool = False
    """Its quotes do not pair up, so `cells` is its first line split with no regard to them."""


def read_rows(
    lines: Iterable[str], delimiter: str, *, first: int = 1, padded: bool = False
) -> Iterator[Row]:
    """Leaves out empty rows. `padded` says that a space follows each delimiter."""
    csv.field_size_limit(_LONGEST_CELL)
    feed = _Feed(lines)
    reader = csv.reader(feed, delimiter=delimiter, skipinitialspace=padded, strict=True)
    while True:
        try:
            row = Row(first, next(reader))
        except StopIteration:
            return
        except csv.Error:
            feed.put_back_all_but_first()
            row = Row(first, feed.taken[0].rstrip("\r\n").split(delimiter), misquoted=True)
        first += len(feed.taken)
        feed.taken.clear()
        if any(cell.strip() for cell in row.cells):
            yield row


class _Feed:
    """Lines, of which those that an unclosed quote swallowed can be read again."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = iter(lines)
        self._again: deque[str] = deque()
        self.taken: list[str] = []

    def __iter__(self) -> "_Feed":
        return self

    def __next__(self) -> str:
        self.taken.append(self._again.popleft() if self._again else next(self._lines))
        return self.taken[-1]

    def put_back_all_but_first(self) -> None:
        self._again.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]

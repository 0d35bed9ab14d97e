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
    may_be_several: bool = False
    """It spans lines that would each pass for a row, as when two stray quotes pair up."""


def read_rows(
    lines: Iterable[str], delimiter: str, *, first: int = 1, padded: bool = False
) -> Iterator[Row]:
    """Leaves out empty rows. `padded` says that a space follows each delimiter."""
    csv.field_size_limit(_LONGEST_CELL)
    feed = _Feed(lines)
    reader = csv.reader(feed, delimiter=delimiter, skipinitialspace=padded, strict=True)
    while True:
        try:
            cells = next(reader)
            row = Row(first, cells, may_be_several=_are_rows(feed.taken, delimiter, len(cells)))
        except StopIteration:
            return
        except csv.Error:
            feed.put_back_all_but_first()
            row = Row(first, feed.taken[0].rstrip("\r\n").split(delimiter), misquoted=True)
        first += len(feed.taken)
        feed.taken.clear()
        if any(cell.strip() for cell in row.cells):
            yield row


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    filled = [line for line in lines if line.strip()]
    return len(filled) > 1 and all(line.count(delimiter) >= width - 1 for line in filled)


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

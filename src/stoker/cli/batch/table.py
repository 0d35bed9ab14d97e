"""Reading a CSV or TSV file as a spreadsheet or a person saved it."""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice, zip_longest
from typing import TextIO

from stoker.cli.batch.header import find_header
from stoker.cli.batch.records import (
    UNDECODABLE,
    Record,
    column_key,
    distinct,
    listed,
    with_replacement_marks,
)
from stoker.cli.batch.rows import ONE_COLUMN, Row, read_rows
from stoker.core.text_files import is_undecodable

_QUOTED = re.compile(r'"[^"]*"?')


class Table:
    def __init__(self, text: TextIO, wanted: Collection[str], header_line: int | None) -> None:
        self._text = text
        self.header = find_header(self._lines(1), wanted, header_line)
        first_line = next(self._lines(self.header.line))
        self.has_crlf = first_line.endswith("\r\n")
        self._padded = f"{self.header.delimiter} " in _QUOTED.sub("_", first_line)
        names = map(with_replacement_marks, self.header.names[: self._width()])
        self.columns = distinct(name or f"column_{at}" for at, name in enumerate(names, 1))

    def __iter__(self) -> Iterator[Record]:
        for row in self._rows():
            cells = map(with_replacement_marks, row.cells[: len(self.columns)])
            fields = dict(zip_longest(self.columns, cells, fillvalue=""))
            yield Record(row.line, fields, self._fault(row))

    def remarks(self) -> Iterator[str]:
        if self.header.line > 1 + self.header.declared:
            yield f"The header is on line {self.header.line}. What is above it is left out."
        for at, (old, new) in enumerate(zip(self.header.names, self.columns, strict=False), 1):
            if old != new:
                trouble = f"repeats the name {old!r}" if old else "has no name"
                yield f"Column {at} {trouble}, so it is called {new!r}."
        if lines := self._where(lambda row: row.may_be_several):
            yield (
                f"A quoted text takes in lines that look like records: {lines}. If they are, "
                "stop and remove the stray quotes."
            )
        if lines := self._where(lambda row: len(row.cells) < _length(self.header.names)):
            yield (
                f"A row has fewer cells than the header, so the rest are empty: {lines}. If a text "
                "goes on in the next line, stop and put quotes around it."
            )

    def _where(self, is_doubtful: Callable[[Row], bool]) -> str | None:
        lines = (row.line for row in self._rows() if is_doubtful(row))
        if (first := next(lines, None)) is None:
            return None
        more = sum(1 for _ in lines)
        return f"line {first} and {more:,} more" if more else f"line {first}"

    def _lines(self, first: int) -> Iterator[str]:
        self._text.seek(0)
        return islice(self._text, first - 1, None)

    def _rows(self) -> Iterator[Row]:
        line, _, delimiter, _ = self.header
        rows = read_rows(self._lines(line), delimiter, first=line, padded=self._padded)
        return islice(rows, 1, None)

    def _width(self) -> int:
        """Spreadsheets save columns at the end that have neither a name nor a value."""
        names = self.header.names
        if names[-1]:
            return len(names)
        used = max((_length(row.cells[: len(names)]) for row in self._rows()), default=0)
        return max(_length(names), used)

    def _fault(self, row: Row) -> str | None:
        if any(map(is_undecodable, row.cells)):
            return UNDECODABLE
        if self._repeats_header(row):
            return "It repeats the header, as where files were joined."
        # Where no comma needs quoting, many programs write a text's own quotes as they are.
        if row.misquoted and self.header.delimiter not in ("\t", ONE_COLUMN):
            return 'Its quotes do not pair up. Quote the whole cell, and write " in it as "".'
        if surplus := row.cells[len(self.columns) : _length(row.cells)]:
            return (
                f"It has more cells than the header: {listed(surplus)}. Put quotes around a text "
                f"that has {self.header.delimiter!r} in it."
            )
        return None

    def _repeats_header(self, row: Row) -> bool:
        """In a single column, its name may well be a text too."""
        return self.header.width > 1 and all(
            column_key(cell.strip('\ufeff"')) == column_key(name)
            for cell, name in zip_longest(row.cells, self.header.names, fillvalue="")
        )


def _length(cells: list[str]) -> int:
    """Without the empty cells at the end."""
    return max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0)

"""Reading a CSV or TSV file as a spreadsheet or a person saved it."""

from collections.abc import Collection, Iterator
from itertools import islice, zip_longest
from typing import TextIO

from stoker.cli.batch.header import find_header
from stoker.cli.batch.records import UNDECODABLE, Record, distinct, listed, with_replacement_marks
from stoker.cli.batch.rows import ONE_COLUMN, Row, read_rows
from stoker.core.text_files import is_undecodable


class Table:
    def __init__(self, text: TextIO, wanted: Collection[str], header_line: int | None) -> None:
        self._text = text
        self.header = find_header(self._lines(1), wanted, header_line)
        first_line = next(self._lines(self.header.line))
        self.has_crlf = first_line.endswith("\r\n")
        self._padded = f"{self.header.delimiter} " in first_line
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
        # Where no comma needs quoting, many programs write a text's own quotes as they are.
        if row.misquoted and self.header.delimiter not in ("\t", ONE_COLUMN):
            return 'Its quotes do not pair up. Quote the whole cell, and write " in it as "".'
        if surplus := row.cells[len(self.columns) : _length(row.cells)]:
            return (
                f"It has more cells than the header: {listed(surplus)}. Put quotes around a text "
                f"that has {self.header.delimiter!r} in it."
            )
        return None


def _length(cells: list[str]) -> int:
    """Without the empty cells at the end."""
    return max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0)

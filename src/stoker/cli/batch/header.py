"""Finding a table's header and its delimiter.

Neither is guessed from the shape of the rows. The template names columns, so the header is the row
that has them, and the delimiter is the one that sets them apart.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice
from typing import NamedTuple

from stoker.cli.batch.records import column_key
from stoker.cli.batch.rows import ONE_COLUMN, read_rows
from stoker.core.errors import StokerError

_DELIMITERS = (ONE_COLUMN, ",", ";", "\t", "|")
_SEP_LINE = re.compile(r'"?sep=([^"\r\n ])"?[,;\t]*\s*', re.IGNORECASE)
_SEARCHED_LINES = 100


class Header(NamedTuple):
    line: int
    names: list[str]
    delimiter: str
    declared: bool
    """Whether the file begins with a line such as `sep=;`, which tells Excel the delimiter."""

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))


def find_header(lines: Iterable[str], wanted: Collection[str], line: int | None) -> Header:
    """If no row has all that are `wanted`, gives the likeliest, for an error to list."""
    candidates = _candidates(list(islice(lines, (line or 0) + _SEARCHED_LINES)), line)
    if not candidates:
        raise StokerError(f"--header-line: line {line} is empty." if line else "It is empty.")
    keys = set(map(column_key, wanted))
    fitting = [each for each in candidates if keys and keys <= set(map(column_key, each.names))]
    if not fitting:
        return _likeliest(candidates, keys)
    first = min(fitting, key=lambda each: (each.line, -each.width))
    widest = max(fitting, key=lambda each: each.width)
    if widest.width > first.width:
        raise StokerError(
            f"Line {first.line} or line {widest.line} could be the header. Say which, as with "
            f"--header-line {widest.line}."
        )
    return first


def _candidates(lines: list[str], line: int | None) -> list[Header]:
    declared = _SEP_LINE.fullmatch(lines[0]) if lines else None
    first = line or (2 if declared else 1)
    return [
        Header(row.line, [cell.strip() for cell in row.cells], delimiter, bool(declared))
        for delimiter in ([declared[1]] if declared else _DELIMITERS)
        for row in read_rows(lines[first - 1 :], delimiter, first=first, padded=True)
        if line in (None, row.line)
    ]


def _likeliest(candidates: list[Header], keys: set[str]) -> Header:
    """The first row that has most of the names, or else the table's usual shape."""
    shapes = Counter((each.delimiter, len(each.names)) for each in candidates)
    rows = len({each.line for each in candidates})

    def rank(each: Header) -> tuple[int, bool, int, int]:
        alike = shapes[each.delimiter, len(each.names)]
        is_table = each.width > 1 and 2 * alike >= rows
        return len(keys & set(map(column_key, each.names))), is_table, alike, -each.line

    return max(candidates, key=rank)

"""Writing rows as JSON lines, or as a table that a spreadsheet opens safely."""

import codecs
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from stoker.cli.batch.records import with_replacement_marks
from stoker.cli.batch.rows import ONE_COLUMN
from stoker.cli.batch.table import Table
from stoker.cli.batch.template import as_text
from stoker.core.requests import Json

JSON_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")
_FORMULA = re.compile(r"[\s\x00-\x1f\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"\s*[+-]?(\d+([.,]\d+)*|[.,]\d+)([eE][+-]?\d+)?%?\s*", re.ASCII)
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^ ')


class Writer(Protocol):
    def write(self, file: BinaryIO, columns: list[str], rows: Iterable[Json]) -> None: ...


class JsonLinesWriter:
    def write(self, file: BinaryIO, columns: list[str], rows: Iterable[Json]) -> None:
        for row in rows:
            # A lone surrogate comes out as JSON's own escape for it.
            file.write(json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace"))
            file.write(b"\n")


@dataclass(frozen=True)
class TableWriter:
    delimiter: str = ","
    encoding: str = "utf-8-sig"
    newline: str = "\r\n"
    declares_delimiter: bool = False
    verbatim: frozenset[str] = frozenset()
    """The columns that came from a table. A formula there is the user's own."""

    def write(self, file: BinaryIO, columns: list[str], rows: Iterable[Json]) -> None:
        text = codecs.getwriter(self.encoding)(file)
        if self.declares_delimiter:
            text.write(f"sep={self.delimiter}{self.newline}")
        text.write(self._line(columns, {name: name for name in columns}))
        for row in rows:
            text.write(self._line(columns, row))

    def _line(self, columns: list[str], row: Json) -> str:
        cells = (
            row[name] if name in self.verbatim else self._cell(row.get(name)) for name in columns
        )
        return with_replacement_marks(self.delimiter.join(map(self._quoted, cells))) + self.newline

    def _cell(self, value: Any) -> str:
        text = as_text(value)
        # Semicolons mean that the comma is the decimal mark. There, 4.5 would be the 4th of May.
        if isinstance(value, float) and self.delimiter == ";":
            return text.replace(".", ",")
        return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text

    def _quoted(self, cell: str) -> str:
        is_plain = not (_NEEDS_QUOTES.search(cell) or self.delimiter in cell)
        return cell if is_plain else '"' + cell.replace('"', '""') + '"'


def choose_writer(output: Path, source: Path, table: Table | None, encoding: str) -> Writer:
    """A table is written for the program that saved `table`, whose encoding was `encoding`."""
    suffix = output.suffix.lower()
    if suffix in JSON_SUFFIXES:
        return JsonLinesWriter()
    usual = "\t" if suffix == ".tsv" else ","
    if not table:
        return TableWriter(usual)
    header = table.header
    from_tsv = header.delimiter == "\t" and source.suffix.lower() != ".csv"
    keeps_delimiter = suffix == ".csv" and not from_tsv and header.delimiter != ONE_COLUMN
    delimiter = header.delimiter if keeps_delimiter else usual
    declares = header.declared and keeps_delimiter
    # Excel takes UTF-8 only by its mark, and overlooks the mark before `sep=`. Other programs
    # stumble on a mark, so a file that shows no sign of Excel gets none.
    if declares or (encoding.startswith("utf-16") and delimiter == header.delimiter):
        encoding = "utf-16"
    elif encoding != "utf-8" or table.has_crlf or delimiter == ";":
        encoding = "utf-8-sig"
    newline = "\r\n" if table.has_crlf else "\n"
    return TableWriter(delimiter, encoding, newline, declares, frozenset(table.columns))

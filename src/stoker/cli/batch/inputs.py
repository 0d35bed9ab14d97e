"""Opening INPUT, and the files that flags name."""

import io
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from stoker.cli.batch.json_lines import JsonLines
from stoker.cli.batch.table import Table
from stoker.core.errors import SettingsError, StokerError
from stoker.core.text_files import is_undecodable, open_text

_SAVE_AS_CSV = "Save the sheet as CSV UTF-8, and give that file."
_NOT_TEXT = {
    b"PK\x03\x04": f"is a workbook or a zip file. {_SAVE_AS_CSV}",
    b"\xd0\xcf\x11\xe0": f"is an Excel workbook. {_SAVE_AS_CSV}",
    b"\x1f\x8b": "is compressed. Unpack it with gunzip.",
    b"PAR1\x15": "is a Parquet file. Export it as CSV or JSONL.",
    b"%PDF-": "is a PDF file. Put its text in a CSV or JSONL file.",
}
_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
_FILE_NAME = re.compile(r"[^\s{]+\.(txt|md|j2|jinja)", re.IGNORECASE)


@contextmanager
def open_input(path: Path, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    try:
        if path.exists() and not path.is_file():
            raise SettingsError(f"{path} is a folder or a pipe. Give a file.")
        file = path.open("rb")
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}.") from None
    with file:
        start = file.read(8)
        for mark, verdict in _NOT_TEXT.items():
            if start.startswith(mark):
                raise SettingsError(f"{path} {verdict}")
        try:
            text = open_text(file, encoding and _allowing_mark(encoding))
            text.read(1)
        except (LookupError, UnicodeError):
            raise SettingsError(
                f"--encoding: {path} cannot be read as {encoding!r}. Give a name such as utf-8, "
                "utf-16-le, cp1251 or shift-jis."
            ) from None
        text.seek(0)
        with text:
            yield text


def read_records(
    path: Path, text: io.TextIOWrapper, wanted: Collection[str], header_line: int | None
) -> Table | JsonLines:
    """`wanted` are the columns by which a table's header is known."""
    is_json = path.suffix.lower() in _JSON_SUFFIXES or text.read(4096).lstrip().startswith('{"')
    if is_json and header_line:
        raise SettingsError(f"--header-line is for tables, and {path} is JSONL. Leave it out.")
    try:
        records = JsonLines(text) if is_json else Table(text, wanted, header_line)
    except StokerError as error:
        raise SettingsError(f"{path}: {error}") from None
    if next(iter(records), None) is None:
        raise SettingsError(f"{path} has no records{'' if is_json else ' below its header'}.")
    return records


def text_of(flag: str, value: str) -> str:
    """The value itself, or the contents of the file that `@FILE` names."""
    if not value.startswith("@"):
        # Unlike `Path.is_file`, this never raises, however long the text is.
        if _FILE_NAME.fullmatch(value) or os.path.isfile(value):  # noqa: PTH113
            raise SettingsError(f"{flag}: to read that file, write @{value}.")
        return value
    path = Path(os.path.expanduser(value[1:]))  # noqa: PTH111  # Nor does this, for `~nobody`.
    with open_input(path, None) as file:
        text = file.read()
    if is_undecodable(text):
        raise SettingsError(f"{flag}: {path} is not text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").rstrip("\n")


def _allowing_mark(encoding: str) -> str:
    return "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding

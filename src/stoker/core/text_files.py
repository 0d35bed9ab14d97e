"""Opening a text file as people save it, whose encoding nothing declares."""

import codecs
import io
import re
from functools import partial
from typing import BinaryIO

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_ERRORS = "stoker.mark"
_UNDECODED = "\udcff"
"""No decoder yields a lone surrogate by itself, so it cannot be mistaken for text."""
_BEYOND_ASCII = re.compile(f"[^\0-\x7f{_UNDECODED}]")
_READ_BYTES = 2**18


def _mark(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return _UNDECODED, error.end


codecs.register_error(_ERRORS, _mark)


def open_text(file: BinaryIO, encoding: str | None = None) -> io.TextIOWrapper:
    """Line endings are kept as they are. Reading never fails: ask `is_undecodable` of each part."""
    encoding = encoding or _likely_encoding(file)
    file.seek(0)
    return io.TextIOWrapper(file, encoding, _ERRORS, newline="")


def is_undecodable(text: str) -> bool:
    return _UNDECODED in text


def _likely_encoding(file: BinaryIO) -> str:
    file.seek(0)
    start = file.read(4096)
    if marked := next((name for mark, name in _MARKS if start.startswith(mark)), None):
        return marked
    if 4 * start.count(0) > len(start):
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    file.seek(0)
    # Windows-1252 is seldom valid UTF-8 by chance, so a few bad bytes among good ones are damage.
    damaged, sound = 0, 0
    for text in codecs.iterdecode(iter(partial(file.read, _READ_BYTES), b""), "utf-8", _ERRORS):
        if not text.isascii():
            damaged += text.count(_UNDECODED)
            sound += _BEYOND_ASCII.subn("", text)[1]
    return "cp1252" if damaged > sound else "utf-8"

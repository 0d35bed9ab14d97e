"""Reading JSON, and files with JSON on each line, as people write and save them."""

import json
import sys
from collections.abc import Iterator
from itertools import count
from typing import Any, TextIO

PADDING = " \t\r\n\xa0\ufeff\x1a"
"""Files that were joined have marks inside them, and old Windows tools end one with Ctrl-Z."""
_UNLIMITED = sys.maxsize // 2


def parse_json(text: str) -> Any:
    """Not strict: a raw tab or newline inside a string has only one possible meaning."""
    return json.loads(text, strict=False)


def numbered_lines(file: TextIO, longest: int = _UNLIMITED) -> Iterator[tuple[int, str]]:
    """Trimmed, and without the blank ones. One that is too long is cut, but stays too long."""
    for number in count(1):
        if not (text := file.readline(longest + 2)):
            return
        rest = text
        while rest and not rest.endswith(("\n", "\r")):
            rest = file.readline(2**20)
        if text := text.strip(PADDING) if len(text) <= longest else text:
            yield number, text

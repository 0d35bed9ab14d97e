"""A marker such as `<tool_call>` is a control token in one vocabulary and text in another."""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from os.path import commonprefix

_TOKEN = re.compile("[\ud800-\udfff]")


class Markers:
    def __init__(self, controls: Mapping[int, str]) -> None:
        self._ids = {spelling: token for token, spelling in controls.items() if len(spelling) > 1}
        self.pattern = _longest_of(sorted(self._ids)) if self._ids else "(?!)"
        """A regular expression for the spelling of any control token."""
        self._control = re.compile(f"({self.pattern})")

    def split(self, text: str) -> Iterator[int | str]:
        """Control tokens, and the text between them."""
        for index, part in enumerate(self._control.split(text)):
            if part:
                yield self._ids[part] if index % 2 else part

    def as_read(self, text: str) -> str:
        """The text as a `Reader` would meet it."""
        parts = self.split(text)
        return "".join(part if isinstance(part, str) else as_text(part) for part in parts)


def _longest_of(spellings: list[str]) -> str:
    """A trie of sorted spellings. A plain list would try thousands of them at each character."""
    shared = commonprefix(spellings)  # noqa: RUF071  (These are no paths.)
    rests = [each[len(shared) :] for each in spellings if each != shared]
    branches = "|".join(_longest_of(list(group)) for _, group in groupby(rests, lambda r: r[0]))
    optional = "?" * (shared in spellings)
    return re.escape(shared) + (f"(?:{branches}){optional}" if rests else "")


def as_text(control: int) -> str:
    """Two lone surrogates, which no decoded text holds, so a model cannot spell them."""
    high, low = divmod(control, 0x400)
    return chr(0xD800 + high) + chr(0xDC00 + low)


def without_controls(text: str) -> str:
    return _TOKEN.sub("", text)

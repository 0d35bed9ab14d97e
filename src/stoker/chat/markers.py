"""A marker such as `<tool_call>` is a control token in one vocabulary and text in another."""

import re
from collections.abc import Iterator, Mapping

_TOKEN = re.compile("[\ud800-\udfff]")


class Markers:
    def __init__(self, controls: Mapping[int, str]) -> None:
        self._ids = {spelling: token for token, spelling in controls.items() if len(spelling) > 1}
        spellings = "|".join(map(re.escape, sorted(self._ids, key=len, reverse=True)))
        self.pattern = spellings or "(?!)"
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


def as_text(control: int) -> str:
    """Two lone surrogates, which no decoded text holds, so a model cannot spell them."""
    high, low = divmod(control, 0x400)
    return chr(0xD800 + high) + chr(0xDC00 + low)


def without_controls(text: str) -> str:
    return _TOKEN.sub("", text)

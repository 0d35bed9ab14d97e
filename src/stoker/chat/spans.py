"""Keeps users' text from becoming control tokens.

Before rendering, `shield` breaks every control token's spelling in users' text with a Unicode
noncharacter. So each spelling that is whole afterwards is the template's own, and `encode` cuts the
prompt there into control tokens and spans of plain text.
"""

import re
from collections.abc import Iterable
from typing import Any, TypeVar, cast

from stoker.chat.markers import Markers
from stoker.core.tokenizer import Tokenizer

_BREAK = "\ufdd0"
_LITERAL = "\ufdd1"
_SHIELD_MARK = re.compile(f"{_BREAK}({_LITERAL}?)")
MARK_OPENING = f"{_BREAK}\ufdd4"
"""No shielded text holds this."""
_Value = TypeVar("_Value")


class SpanEncoder:
    def __init__(self, tokenizer: Tokenizer, markers: Markers, also: Iterable[str] = ()) -> None:
        """`also` are spellings to break in users' text, though they may be no control tokens."""
        self._tokenizer = tokenizer
        self._markers = markers
        pattern = "|".join([markers.pattern, *map(re.escape, also)])
        self._start_of_control = re.compile(f"(?={pattern}).", re.DOTALL)

    def shield(self, value: _Value) -> _Value:
        """Copies a JSON value, with every string and key made safe."""
        return cast(_Value, self._shield(value))

    def encode(self, rendered: str) -> list[int]:
        if _BREAK not in rendered:
            return self._tokenizer.encode(rendered, controls=True)
        tokens = []
        for span in self._markers.split(rendered):
            if isinstance(span, int):
                tokens.append(span)
            else:
                tokens += self._tokenizer.encode(unshield(span), controls=False)
        return tokens

    def _shield(self, value: Any) -> Any:
        match value:
            case str():
                text = value.replace(_BREAK, _BREAK + _LITERAL)
                return self._start_of_control.sub(rf"\g<0>{_BREAK}", text)
            case dict():
                return {self._shield(key): self._shield(item) for key, item in value.items()}
            case list() | tuple():
                return [self._shield(item) for item in value]
            case _:
                return value


def unshield(text: str) -> str:
    return _SHIELD_MARK.sub(lambda mark: _BREAK if mark[1] else "", text)

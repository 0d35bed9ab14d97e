"""Keeps users' text from becoming control tokens.

Before rendering, `shield` breaks every control token's spelling in users' text with a Unicode
noncharacter. So each spelling that is whole afterwards is the template's own, and `encode` cuts the
prompt there into control tokens and spans of plain text.
"""

import re
from typing import Any, TypeVar, cast

from stoker.core.tokenizer import Tokenizer

_BREAK = "\ufdd0"
_LITERAL = "\ufdd1"
_SHIELD_MARK = re.compile(f"{_BREAK}({_LITERAL}?)")
_Value = TypeVar("_Value")


class SpanEncoder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._ids = {
            spelling: token for token, spelling in tokenizer.controls.items() if len(spelling) > 1
        }
        spellings = "|".join(map(re.escape, sorted(self._ids, key=len, reverse=True))) or "(?!)"
        self._control = re.compile(f"({spellings})")
        self._start_of_control = re.compile(f"(?={spellings}).", re.DOTALL)

    def shield(self, value: _Value) -> _Value:
        """Copies a JSON value, with every string and key made safe."""
        return cast(_Value, self._shield(value))

    def encode(self, rendered: str) -> list[int]:
        if _BREAK not in rendered:
            return self._tokenizer.encode(rendered, controls=True)
        tokens = []
        for index, span in enumerate(self._control.split(rendered)):
            if index % 2:
                tokens.append(self._ids[span])
            elif span:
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

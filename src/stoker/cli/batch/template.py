"""A prompt with `{column}` in it. It is parsed once, so a record's own braces are only text."""

import json
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any

from stoker.cli.batch.records import column_key, listed
from stoker.core.errors import SettingsError
from stoker.core.requests import Json

_BRACES = re.compile(r"(?P<escape>\\)?(?P<braces>\{(\{)?(?P<name>[^{}\n]+)(?(3)\})\})")
_NAME = re.compile(r"\s*\w[^\"':,|]*")
"""What is surely meant as a column, unlike `{"a": 1}`, `{a: string}`, `{yes|no}` or `{...}`."""
_TYPO_LIKENESS = 0.85


def possible_columns(text: str) -> list[str]:
    """What is in braces, and looks like a name. Failing that, all that is in braces."""
    names = [found["name"] for found in _BRACES.finditer(text) if not found["escape"]]
    return [name for name in names if _NAME.fullmatch(name)] or names


class Template:
    def __init__(self, flag: str, text: str, columns: list[str]) -> None:
        _refuse_unclosed(flag, text, columns)
        self.columns: list[str] = []
        self._texts = [""]
        """One before each column, and one after the last."""
        end = 0
        for found in _BRACES.finditer(text):
            self._texts[-1] += text[end : found.start()]
            end = found.end()
            if found["escape"]:
                self._texts[-1] += found["braces"]
            elif (column := _column(flag, found["name"], columns)) is None:
                self._texts[-1] += found[0]
            else:
                self.columns.append(column)
                self._texts.append("")
        self._texts[-1] += text[end:]

    def render(self, fields: Json) -> str:
        return "".join(self._parts(as_text(fields[column]) for column in self.columns))

    def _parts(self, values: Iterable[str]) -> Iterator[str]:
        yield self._texts[0]
        for value, text in zip(values, self._texts[1:], strict=True):
            yield value + text


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _column(flag: str, name: str, columns: list[str]) -> str | None:
    if name in columns:
        return name
    alike = [column for column in columns if column_key(column) == column_key(name)]
    if len(alike) > 1:
        raise SettingsError(f"{flag}: {{{name}}} could be any of {listed(alike)}. Spell it as one.")
    if not alike and (_NAME.fullmatch(name) or _is_misspelt(name, columns)):
        raise SettingsError(
            f"{flag} has {{{name}}}, and there is no such column. The columns are "
            f"{listed(columns)}. If the braces are only text, write \\{{{name}}}."
        )
    return next(iter(alike), None)


def _is_misspelt(name: str, columns: list[str]) -> bool:
    """A survey's columns have the punctuation that otherwise marks braces as text."""
    punctuated = [column_key(column) for column in columns if not _NAME.fullmatch(column)]
    return bool(get_close_matches(column_key(name), punctuated, cutoff=_TYPO_LIKENESS))


def _refuse_unclosed(flag: str, text: str, columns: list[str]) -> None:
    """A colon or a comma after the name is that of an example, which may go on for lines."""
    for column in filter(None, columns):
        opened = rf"(?<![\\{{])\{{+ *{re.escape(column)}(?![\w:,])"
        if found := re.search(rf"{opened}(?=[^{{}}\n]*(\{{|\n|$))", text, re.IGNORECASE):
            raise SettingsError(f"{flag}: {found[0]} lacks its closing brace.")

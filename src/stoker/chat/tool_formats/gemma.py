"""Gemma 4: `call:name{key:value}`, with bare keys and a marker for a quote."""

import json
from typing import Any

from stoker.chat.grammar.lark import ANY_TEXT, Lark
from stoker.chat.grammar.values import Key, ValueGrammar
from stoker.chat.reader import Reader, Reading, Write
from stoker.chat.tool_formats.base import ToolCallFormat
from stoker.chat.tool_formats.literals import SPELLINGS, can_be_bare, read_members
from stoker.core.requests import Json

_QUOTE = '<|"|>'


class Gemma(ToolCallFormat):
    trigger = "<|tool_call>"
    before_name = "call:"
    after_name = "{"
    after_arguments = "<tool_call|>"

    def write_arguments(self, arguments: Json) -> str:
        return _written(arguments).removeprefix("{")

    def arguments_rule(self, lark: Lark, schema: Json) -> tuple[str, list[str]]:
        values = _GemmaValues(lark, schema)
        return f'{values.arguments()} "}}"', values.schemas.unenforced

    def ending_rule(self, lark: Lark) -> str:
        """The model ends its calls by opening their results."""
        return f"({lark.marker('<|tool_response>')})?"

    def read_arguments(self, reader: Reader, write: Write, schema: Json) -> Reading[None]:
        yield from read_members(reader, write, (_QUOTE,), _read_string)


class _GemmaValues(ValueGrammar):
    comma = ","
    constants = SPELLINGS
    sorts_keys = True

    def string(self, branch: Json) -> str:
        text = self.text(branch)
        text = text if text == ANY_TEXT else self.lark.without(text, _QUOTE)
        return f"{self.lark.marker(_QUOTE)} {self.lark.until(text, _QUOTE)}"

    def member(self, key: Key, schema: Any, *, top: bool) -> str:
        bare = key.name is None or can_be_bare(key.name)
        spelled = key.terminal if bare else self.string({"const": key.name})
        return f'{spelled} ":" {self.value(schema)}'


def _written(value: Any) -> str:
    match value:
        case str():
            return f"{_QUOTE}{value}{_QUOTE}"
        case list():
            return f"[{','.join(map(_written, value))}]"
        case dict():
            keys = sorted(value, key=str.lower)
            return f"{{{','.join(f'{key}:{_written(value[key])}' for key in keys)}}}"
        case _:
            return json.dumps(value)


def _read_string(reader: Reader, write: Write, quote: str) -> Reading[None]:
    yield from reader.until(quote, write=write)

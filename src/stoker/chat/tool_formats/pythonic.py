"""LFM: a list of Python calls with keyword arguments."""

from typing import Any

from stoker.chat.grammar.lark import ANY_TEXT, Lark, either
from stoker.chat.grammar.values import Key, ValueGrammar, listed
from stoker.chat.reader import Reader, Reading, Write
from stoker.chat.tool_formats.base import ToolCallFormat
from stoker.chat.tool_formats.literals import SPELLINGS, can_be_bare, json_string, read_members
from stoker.core.requests import Json

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_ABOUT_STRINGS = ("const", "enum", "pattern", "format", "minLength", "maxLength")
_SINGLE_QUOTED = r"""/'([^'\\]|\\['"\\nrt])*'/"""


class Pythonic(ToolCallFormat):
    trigger = "<|tool_call_start|>"
    opening = "["
    after_name = "("
    separator = ", "
    closing = "]<|tool_call_end|>"
    hints = ("<|tool_list_start|>", "keep_past_thinking")

    def write_arguments(self, arguments: Json) -> str:
        return ", ".join(f"{key}={_as_python(value)}" for key, value in arguments.items()) + ")"

    def arguments_rule(self, lark: Lark, schema: Json) -> tuple[str, list[str]]:
        values = _PythonValues(lark, schema)
        return f'{values.arguments()} ")"', values.schemas.unenforced

    def read_arguments(self, reader: Reader, write: Write, schema: Json) -> Reading[None]:
        yield from read_members(reader, write, ("'", '"'), _read_string)


class _PythonValues(ValueGrammar):
    comma = ", "
    constants = SPELLINGS

    def string(self, branch: Json) -> str:
        demands = {key: branch[key] for key in _ABOUT_STRINGS if key in branch}
        double_quoted = self.lark.json({"type": "string", **demands})
        text = self.text(branch)
        if text == ANY_TEXT:
            return either(double_quoted, _SINGLE_QUOTED)
        if all(_needs_escapes(value) for value in listed(branch) or [""]):
            return double_quoted
        unescaped = self.lark.terminal(text + r" & /[^'\\]*/")
        return either(double_quoted, self.lark.terminal(f""""'" {unescaped} "'" """))

    def member(self, key: Key, schema: Any, *, top: bool) -> str:
        if top and (key.name is None or can_be_bare(key.name)):
            return f'{key.terminal} "=" {self.value(schema)}'
        if key.name is None:
            quoted = self.lark.terminal(rf""""'" {key.terminal} "'" | "\"" {key.terminal} "\"" """)
        else:
            quoted = self.string({"const": key.name})
        return f"""{quoted} {'"="' if top else '": "'} {self.value(schema)}"""


def _needs_escapes(value: Any) -> bool:
    return not isinstance(value, str) or "'" in value or "\\" in value


def _as_python(value: Any) -> str:
    match value:
        case str():
            return json_string(value)
        case list():
            return f"[{', '.join(map(_as_python, value))}]"
        case dict():
            members = (f"{json_string(key)}: {_as_python(item)}" for key, item in value.items())
            return f"{{{', '.join(members)}}}"
        case _:
            return repr(value)


def _read_string(reader: Reader, write: Write, quote: str) -> Reading[None]:
    while (yield from reader.until(quote, "\\", write=write)) != quote:
        escaped = yield from reader.characters(1)
        if escaped == "u":  # The grammar allows it only for control characters.
            write(chr(int((yield from reader.characters(4)), 16)))
        else:
            write(_ESCAPES.get(escaped, escaped))

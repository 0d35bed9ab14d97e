"""Qwen3-Coder and Qwen 3.5: a tag for each parameter, whose type only the schema tells.

A string is raw text and any other value is JSON. Where both are allowed, a string that begins like
JSON must be quoted, so that there is one way to read it.
"""

import json
from typing import Any

from stoker.chat.grammar.lark import ANY_TEXT, Lark, literal
from stoker.chat.grammar.values import Key, Schemas, ValueGrammar, listed, types
from stoker.chat.reader import Reader, Reading, Write
from stoker.chat.syntaxes.base import Syntax
from stoker.chat.syntaxes.literals import CONSTANTS, SPELLINGS, escaping, json_string
from stoker.core.requests import Json

_OPEN, _CLOSE, _END = "<parameter=", "\n</parameter>\n", "</function>"
_BEGINS_JSON = tuple('{["-0123456789')
_NOT_JSON = r'/([^{\["0-9-](?s:.*))?/'


class QwenXml(Syntax):
    trigger = "<tool_call>"
    before_name = "\n<function="
    after_name = ">\n"
    after_arguments = "\n</tool_call>"

    def arguments_rule(self, lark: Lark, schema: Json) -> tuple[str, list[str]]:
        values = _Parameters(lark, schema)
        return f"{values.arguments()} {lark.marker(_END)}", values.schemas.unenforced

    def read_arguments(self, reader: Reader, write: Write, schema: Json) -> Reading[None]:
        write("{")
        comma = ""
        while (yield from reader.until(_OPEN, _END)) == _OPEN:
            key, _ = yield from reader.collect(">\n")
            write(f"{comma}{json_string(key)}: ")
            yield from _read_value(reader, write, _types_of(key, Schemas(schema)))
            comma = ", "
        write("}")


class _Parameters(ValueGrammar):
    comma = ""
    constants = SPELLINGS

    def string(self, branch: Json) -> str:
        text = self.text(branch)
        return text if text == ANY_TEXT else self.lark.without(text, _CLOSE.rstrip())

    def member(self, key: Key, schema: Any, *, top: bool) -> str:
        lark, branches = self.lark, self.schemas.branches(schema)
        allowed = _types_of(key.name, self.schemas)
        texts = [self.string(branch) for branch in branches if "string" in types(branch)]
        options = []
        if not _only_text(allowed):
            texts = [lark.terminal(f"{text} & {_NOT_JSON}") for text in texts]
            options.append(f"{lark.json(self._alone(schema))} {lark.marker(_CLOSE)}")
        constants = [literal(word) for value in _constants(branches) for word in SPELLINGS[value]]
        if texts or constants:
            options.append(lark.until(lark.terminal(" | ".join(texts + constants)), _CLOSE))
        return f'{lark.marker(_OPEN)} {key.terminal} ">\\n" {self.any_of(options)}'

    def _alone(self, schema: Any) -> Json:
        """A part of the root as a schema of its own, whose references still find their targets."""
        text = json.dumps({"allOf": [schema]})
        if '"$ref"' not in text:
            return {"allOf": [schema]}
        whole = json.dumps({"allOf": [schema], "$defs": {"root": self.schemas.root}})
        return dict(json.loads(whole.replace('"$ref": "#', '"$ref": "#/$defs/root')))


def _types_of(key: str | None, schemas: Schemas) -> set[str]:
    return {
        kind
        for parent in schemas.branches(schemas.root)
        for branch in schemas.branches(
            parent.get("properties", {}).get(key, parent.get("additionalProperties", True))
        )
        for kind in types(branch)
    }


def _only_text(allowed: set[str]) -> bool:
    return allowed <= {"string", "null"}


def _constants(branches: list[Json]) -> list[bool | None]:
    return [
        value
        for value, kind in ((True, "boolean"), (False, "boolean"), (None, "null"))
        if any(
            kind in types(branch) and any(each is value for each in listed(branch) or [value])
            for branch in branches
        )
    ]


def _read_value(reader: Reader, write: Write, allowed: set[str]) -> Reading[None]:
    constants = [*([True, False] * ("boolean" in allowed)), *([None] * ("null" in allowed))]
    spellings = (word + _CLOSE for value in constants for word in SPELLINGS[value])
    if found := (yield from reader.take(*spellings)):
        word = found.removesuffix(_CLOSE)
        write(CONSTANTS.get(word, word))
    elif not _only_text(allowed) and (first := (yield from reader.take(*_BEGINS_JSON))):
        write(first)
        yield from reader.until(_CLOSE, write=write)
    else:
        write('"')
        yield from reader.until(_CLOSE, write=escaping(write))
        write('"')

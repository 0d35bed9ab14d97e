"""Arguments as a run of tagged values, whose types only the schema tells.

A string is raw text and any other value is JSON. Where both are allowed, a string that begins like
JSON must be quoted, so that there is one way to read it.
"""

import json
import re
from typing import Any

from stoker.chat.grammar.lark import ANY_TEXT, Lark, literal
from stoker.chat.grammar.values import Key, Schemas, ValueGrammar, listed, types
from stoker.chat.reader import Reader, Reading, Write
from stoker.chat.tool_formats.base import ToolCallFormat, holds, read_json_string
from stoker.chat.tool_formats.literals import CONSTANTS, SPELLINGS, escaping, json_string
from stoker.core.requests import Json

_BEGINS_JSON = tuple('{["-0123456789')
_REFERENCE = re.compile(r'"\$ref": ("#(?:[^"\\]|\\.)*")')
_NOT_JSON = r'/([^{\["0-9-](?s:.*))?/'


class Tagged(ToolCallFormat):
    """ARGUMENTS = (before_key KEY after_key VALUE after_value)* after_values"""

    before_key: str
    after_key: str
    after_value: str
    after_values: str

    def recognises(self, sample: str, name: str) -> bool:
        """Several families begin a call alike, and part at its first key."""
        head = self.head(name) + self.before_arguments + self.before_key
        return holds(sample, self.trigger + self.opening + head)

    def write_arguments(self, arguments: Json) -> str:
        written = (
            self.before_key + key + self.after_key + self.write_value(value) + self.after_value
            for key, value in arguments.items()
        )
        return "".join(written) + self.after_values

    def write_value(self, value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def arguments_rule(self, lark: Lark, schema: Json) -> tuple[str, list[str]]:
        values = TaggedValues(lark, schema, self)
        return f"{values.arguments()} {lark.marker(self.after_values)}", values.schemas.unenforced

    def value_rules(self, values: "TaggedValues", schema: Any, allowed: set[str]) -> list[str]:
        """The ways to write a value and `after_value`. `allowed` are the types of its key."""
        lark, texts, options = values.lark, values.texts(schema), []
        if not _only_text(allowed):
            texts = [lark.terminal(f"{text} & {_NOT_JSON}") for text in texts]
            options.append(f"{values.json(schema)} {lark.marker(self.after_value)}")
        constants = _constants(values.schemas.branches(schema))
        texts += [literal(word) for value in constants for word in SPELLINGS[value]]
        return options + values.ending(texts, self.after_value)

    def read_arguments(self, reader: Reader, write: Write, schema: Json) -> Reading[None]:
        write("{")
        comma = ""
        while (yield from reader.until(self.before_key, self.after_values)) == self.before_key:
            key, _ = yield from reader.collect(self.after_key)
            write(f"{comma}{json_string(key)}: ")
            yield from self.read_value(reader, write, _types_of(key, Schemas(schema)))
            comma = ", "
        write("}")

    def read_value(self, reader: Reader, write: Write, allowed: set[str]) -> Reading[None]:
        end = self.after_value
        constants = [*([True, False] * ("boolean" in allowed)), *([None] * ("null" in allowed))]
        spellings = (word + end for value in constants for word in SPELLINGS[value])
        if found := (yield from reader.take(*spellings)):
            word = found.removesuffix(end)
            write(CONSTANTS.get(word, word))
        elif not _only_text(allowed) and (first := (yield from reader.take(*_BEGINS_JSON))):
            reader.put_back(first)
            yield from read_json(reader, write, end)
        else:
            yield from read_text(reader, write, end)


class TaggedValues(ValueGrammar):
    comma = ""
    constants = SPELLINGS

    def __init__(self, lark: Lark, root: Json, call_format: Tagged) -> None:
        super().__init__(lark, root)
        self._call_format = call_format

    def string(self, branch: Json) -> str:
        text, end = self.text(branch), self._call_format.after_value.rstrip()
        return text if text == ANY_TEXT else self._call_format.without(self.lark, text, end)

    def member(self, key: Key, schema: Any, *, top: bool) -> str:
        call_format, marker = self._call_format, self.lark.marker
        value = self.any_of(
            call_format.value_rules(self, schema, _types_of(key.name, self.schemas))
        )
        before, after = marker(call_format.before_key), marker(call_format.after_key)
        return f"{before} {key.terminal} {after} {value}"

    def texts(self, schema: Any) -> list[str]:
        """A terminal for each kind of string that the schema allows."""
        branches = self.schemas.branches(schema)
        return [self.string(branch) for branch in branches if "string" in types(branch)]

    def ending(self, texts: list[str], marker: str) -> list[str]:
        """An expression for one of these terminals and then the marker, if there are any."""
        if not texts:
            return []
        return [self._call_format.until(self.lark, self.lark.terminal(" | ".join(texts)), marker)]

    def json(self, schema: Any) -> str:
        return self.lark.json(self._alone(schema))

    def _alone(self, schema: Any) -> Json:
        """A part of the root as a schema of its own, with just the definitions that it reaches."""
        names: dict[str, str] = {}
        pending = [schema]

        def renamed(found: re.Match[str]) -> str:
            reference = json.loads(found[1])
            if reference not in names:
                names[reference] = f"d{len(names)}"
                pending.append(self.schemas.target(reference))
            return f'"$ref": "#/$defs/{names[reference]}"'

        own, *targets = (json.loads(_REFERENCE.sub(renamed, json.dumps(each))) for each in pending)
        return {"allOf": [own], "$defs": dict(zip(names.values(), targets, strict=True))}


def read_text(reader: Reader, write: Write, end: str) -> Reading[None]:
    write('"')
    yield from reader.until(end, write=escaping(write))
    write('"')


def read_json(reader: Reader, write: Write, end: str) -> Reading[None]:
    """A string in it may hold `end`."""
    while (yield from reader.until(end, '"', write=write)) != end:
        yield from read_json_string(reader, write)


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

"""Reads a JSON schema as people write it, and writes it in one plain form.

It reads every draft, OpenAPI 3.0 and Gemini's spellings. The plain form has only keywords that
llguidance knows, each with a value of the right kind, and its references all point into `$defs` at
its root. What is left out on the way is noted.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from stoker.chat.grammar.checker import GrammarError
from stoker.chat.grammar.references import References
from stoker.core.requests import Json

_MOST_PARTS = 5000
_MOST_TARGETS = 1000
_UNREACHABLE = 2**31 - 1
"""Generated schemas give the largest integer as a length when they mean none."""
_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
KEYWORDS = (
    *("type", "properties", "patternProperties", "required", "additionalProperties"),
    *("prefixItems", "items", "$ref", "allOf", "anyOf", "oneOf", "const", "enum"),
    *("pattern", "format", *_COUNTS, *_NUMBERS),
)
"""Those of the plain form. Of two that contradict each other, the earlier is kept."""
_FRAGILE = frozenset({"pattern", "patternProperties", "required", *_NUMBERS})
"""These have values that are valid in some draft, and that llguidance refuses."""
_UNENFORCED = frozenset(
    {
        *("not", "if", "then", "else", "$dynamicRef", "$recursiveRef", "extends", "disallow"),
        *("uniqueItems", "contains", "minContains", "maxContains", "unevaluatedItems"),
        *("propertyNames", "dependencies", "dependentRequired", "dependentSchemas"),
        "unevaluatedProperties",
    }
)
_ANNOTATIONS = frozenset(
    {
        *("$schema", "$id", "id", "$anchor", "$comment", "title", "description", "nullable"),
        *("deprecated", "readOnly", "writeOnly", "contentMediaType", "contentEncoding"),
    }
)
_HOLDERS_OF_DATA = frozenset({"$defs", "definitions", "defs", "default", "example", "examples"})
_STRAY = (
    "this is no keyword of JSON Schema, so any value would fit. Fields go in "
    '{"type": "object", "properties": {...}}, with nothing around that'
)
_SPELLINGS = {
    "any_of": "anyOf",
    "additional_properties": "additionalProperties",
    **{f"{count[:3]}_{count[3:].lower()}": count for count in _COUNTS},
    "divisibleBy": "multipleOf",
    "x-nullable": "nullable",
    "unique_items": "uniqueItems",
}


@dataclass(slots=True)
class Plain:
    root: Json = field(default_factory=dict)
    definitions: Json = field(default_factory=dict)
    unenforced: list[str] = field(default_factory=list)
    """Valid keywords that were left out."""
    flaws: dict[str, str] = field(default_factory=dict)
    """The paths of the parts that were left out as wrong, and what is wrong with each."""
    parts: list[tuple[str, Json]] = field(default_factory=list)
    """Each schema within it and its path, the inner before the outer."""

    @property
    def schema(self) -> Json:
        return self.root | ({"$defs": self.definitions} if self.definitions else {})

    def leave_out(self, path: str, keyword: str, reason: str) -> None:
        """A keyword whose value cannot be read."""
        if keyword in _FRAGILE:
            self.unenforced.append(keyword)
        else:
            self.note_flaw(path, keyword, reason)

    def note_flaw(self, path: str, key: str, reason: str) -> None:
        self.flaws[_within(path, key)] = reason

    def refuse_flaws(self) -> None:
        for path, reason in self.flaws.items():
            raise GrammarError(f"at {path[-150:]}: {reason}")


def read_schema(schema: Json) -> Plain:
    return _SchemaReader(schema).read()


class _SchemaReader:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._references = References(root)
        self._plain = Plain()
        self._read: dict[int, Json] = {}
        self._names: dict[int, str] = {}
        self._unread: deque[tuple[Any, str]] = deque()

    def read(self) -> Plain:
        root = self._read[id(self._root)] = self._object(self._root, "")
        definitions = {}
        while self._unread:
            target, path = self._unread.popleft()
            definitions[self._names[id(target)]] = self._part(target, path)
        self._plain.root, self._plain.definitions = root, definitions
        return self._plain

    def _part(self, node: Any, path: str) -> Json | bool:
        if isinstance(node, bool):
            return node
        if not isinstance(node, dict):
            self._plain.flaws[path] = 'a schema is an object, such as {"type": "string"}'
            return True
        if id(node) not in self._read:
            self._read[id(node)] = self._object(node, path)
        return self._read[id(node)]

    def _object(self, node: Json, path: str) -> Json:
        if len(self._plain.parts) >= _MOST_PARTS:
            raise GrammarError(f"it has more than {_MOST_PARTS} parts")
        given, part = _modernised(node), {}
        for keyword in filter(given.__contains__, KEYWORDS):
            try:
                part[keyword] = self._value(node, keyword, given[keyword], _within(path, keyword))
            except ValueError as error:
                self._plain.leave_out(path, keyword, str(error))
        if given.get("properties") == []:  # As PHP writes an empty object.
            part["properties"] = {}
        elif any(key in given and key not in part for key in ("properties", "patternProperties")):
            part.pop("additionalProperties", None)  # It would now apply to their keys.
        self._plain.unenforced += (key for key in given if key in _UNENFORCED)
        self._note_strays(given, part, path)
        self._plain.parts.append((path, part))
        return {"anyOf": [part, {"type": "null"}]} if given.get("nullable") is True else part

    def _value(self, node: Json, keyword: str, value: Any, path: str) -> Any:
        match keyword, value:
            case "properties" | "patternProperties", dict():
                return {key: self._part(each, _within(path, key)) for key, each in value.items()}
            case "items" | "additionalProperties", _:
                return self._part(value, path)
            case "prefixItems" | "allOf" | "anyOf" | "oneOf", list():
                return [self._part(each, f"{path}.{at}") for at, each in enumerate(value)]
            case "$ref", str():
                return self._reference(node, value)
            case _:
                return _simple_value(keyword, value)

    def _reference(self, node: Json, reference: str) -> str:
        target = self._references.target(node, reference)
        if id(target) not in self._names:
            if len(self._names) >= _MOST_TARGETS:
                raise GrammarError("it has too many references")
            self._names[id(target)] = str(len(self._names))
            self._unread.append((target, reference.partition("#")[2].strip("/").replace("/", ".")))
        return f"#/$defs/{self._names[id(target)]}"

    def _note_strays(self, given: Json, part: Json, path: str) -> None:
        """Unknown keys are notes, except where they must have been meant as the schema itself."""
        if part.get("type", "object") != "object" or part.keys() - {"type", "required"}:
            return
        for key, value in given.items():
            if key in (*KEYWORDS, *_UNENFORCED, *_HOLDERS_OF_DATA) or key.startswith("x-"):
                continue
            if _is_schema(value) or not (part or path or key in _ANNOTATIONS):
                self._plain.note_flaw(path, key, _STRAY)


def _is_schema(value: Any) -> bool:
    """A note may have a `type` of its own, such as that of a form's widget."""
    if not isinstance(value, dict):
        return False
    kind = value.get("type")
    return (
        kind.lower() in _TYPES if isinstance(kind, str) else not value.keys().isdisjoint(KEYWORDS)
    )


def _modernised(node: Json) -> Json:
    """With the keywords of draft 2020-12, and without those that demand nothing."""
    given = {
        _SPELLINGS.get(key, key): value
        for key, value in node.items()
        if value is not None or key == "const"
    }
    for count in _COUNTS:
        value = given.get(count)
        if isinstance(value, str) and value.isdecimal() and len(value) < 20:  # Protobuf's int64.
            given[count] = value = int(value)
        if count.startswith("max") and isinstance(value, int | float) and value >= _UNREACHABLE:
            del given[count]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(given.get(exclusive), bool) and given.pop(exclusive) and bound in given:
            given[exclusive] = given.pop(bound)
    _lift_required(given)
    if isinstance(given.get("items"), list):
        given["prefixItems"], given["items"] = given["items"], given.get("additionalItems", True)
    if given.get("type") in ("any", "TYPE_UNSPECIFIED"):
        del given["type"]
    if given.get("format") == "enum":
        del given["format"]
    if given.get("uniqueItems") is False:
        del given["uniqueItems"]
    return given


def _lift_required(given: Json) -> None:
    """In draft 3, each property says for itself whether it is required."""
    if _speaks_for_itself(given):
        del given["required"]
    properties, listed = given.get("properties"), given.get("required", [])
    if isinstance(properties, dict) and isinstance(listed, list):
        parts = ((key, part) for key, part in properties.items() if _speaks_for_itself(part))
        if own := [key for key, part in parts if part["required"]]:
            given["required"] = listed + own


def _speaks_for_itself(part: Any) -> bool:
    """On an object, `required: true` may as well be meant for its properties."""
    is_flag = isinstance(part, dict) and isinstance(part.get("required"), bool)
    return is_flag and part.get("type", "object") != "object"


def _simple_value(keyword: str, value: Any) -> Any:
    match keyword, value:
        case "type", list() if value:
            return list(dict.fromkeys(map(_type, value)))
        case "type", _:
            return _type(value)
        case "required", list() if all(isinstance(key, str) for key in value):
            return list(dict.fromkeys(value))
        case ("const", _) | ("enum", list()) | ("pattern" | "format", str()):
            return value
        case _, bool():
            pass
        case _, int() | float() if keyword in _NUMBERS and abs(value) < math.inf:
            return value
        case _, int() | float() if keyword in _COUNTS and value >= 0 and value % 1 == 0:
            return int(value)
    raise ValueError(f"{keyword} cannot be {repr(value)[:60]}")


def _type(name: Any) -> str:
    kind = "null" if name is None else str(name).lower()
    if kind not in _TYPES:
        raise ValueError(f"Invalid type {repr(name)[:60]}. The types are {', '.join(_TYPES)}")
    return kind


def _within(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key

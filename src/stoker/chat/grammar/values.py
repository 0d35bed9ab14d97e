"""From a JSON schema to a grammar, for notations that are not JSON.

Numbers are spelled as in JSON everywhere, and are left to llguidance.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from stoker.chat.grammar.lark import ANY_TEXT, GrammarError, Lark, either, literal, regex
from stoker.core.requests import Json

TYPES = ("string", "number", "boolean", "null", "array", "object")
_NUMERIC = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_UNENFORCED = ("minProperties", "maxProperties", "patternProperties")
_ANNOTATIONS = frozenset({"title", "description", "default", "examples", "$defs", "definitions"})
_DATE = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|[12]\d)|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
}
_FREE_KEY = r"/[\p{L}\p{N}_][\p{L}\p{N}_. -]*/"
_LONGEST_ARRAY = 1000
_MOST_BRANCHES = 1000


class Key(NamedTuple):
    name: str | None
    """None for any key that the schema does not list."""
    terminal: str


class Schemas:
    """Resolves references and alternatives within one schema."""

    def __init__(self, root: Json) -> None:
        self.root = root
        self.unenforced: list[str] = []

    def target(self, reference: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            self.unenforced.append("$ref")
            return True
        node: Any = self.root
        try:
            for step in unquote(reference).split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                node = node[int(key) if isinstance(node, list) else key]
        except (LookupError, TypeError, ValueError):
            raise GrammarError(f"{reference[:100]} points at nothing") from None
        return node

    def branches(self, schema: Any, budget: int = 8) -> list[Json]:
        """Alternatives that have no `$ref`, `anyOf`, `oneOf` or `allOf` at their top."""
        if not isinstance(schema, dict):
            return [{}] if schema else []
        keyword = next((key for key in ("$ref", "allOf", "anyOf", "oneOf") if key in schema), None)
        if keyword is None:
            return [schema]
        if not budget:
            raise GrammarError("its alternatives are nested too deeply")
        rest = {key: value for key, value in schema.items() if key != keyword}
        parts = [self.target(schema[keyword])] if keyword == "$ref" else schema[keyword]
        if keyword in ("anyOf", "oneOf"):
            factors = [[each for part in parts for each in self.branches(part, budget - 1)]]
        else:
            factors = [self.branches(part, budget - 1) for part in parts]
        merged = self.branches(rest, budget)
        for factor in factors:
            if len(merged) * len(factor) > _MOST_BRANCHES:
                raise GrammarError("it has too many alternatives")
            merged = [self._both(one, other, keyword) for one in merged for other in factor]
        return merged

    def _both(self, one: Json, other: Json, keyword: str) -> Json:
        both = one | other
        for key in (one.keys() & other.keys()) - _ANNOTATIONS:
            if key == "required":
                both[key] = [*one[key], *other[key]]
            elif key == "properties":
                shared = one[key].keys() & other[key].keys()
                twice = {name: {"allOf": [one[key][name], other[key][name]]} for name in shared}
                both[key] = one[key] | other[key] | twice
            elif key == "type" and (common := _common_types(one, other)):
                both[key] = common
            elif one[key] != other[key]:
                self.unenforced.append(keyword)
        return both


def types(branch: Json) -> list[str]:
    named = branch.get("type", TYPES)
    allowed = [named] if isinstance(named, str) else list(named)
    if (values := listed(branch)) is None:
        return allowed
    allowed += ["number"] * ("integer" in allowed)
    found = dict.fromkeys(map(_type_of, values))
    return [kind for kind in found if kind in allowed]


def _common_types(one: Json, other: Json) -> list[str]:
    ours, theirs = (
        [*kinds, "integer"] if "number" in kinds else kinds for kinds in (types(one), types(other))
    )
    return [kind for kind in dict.fromkeys(ours) if kind in theirs]


def listed(branch: Json) -> list[Any] | None:
    return [branch["const"]] if "const" in branch else branch.get("enum")


def _type_of(value: Any) -> str:
    kinds = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}
    return kinds.get(type(value), "number")


class ValueGrammar(ABC):
    """A subclass says how strings, keys and punctuation are spelled."""

    comma: str
    constants: Mapping[bool | None, tuple[str, ...]]
    sorts_keys = False

    def __init__(self, lark: Lark, root: Json) -> None:
        self.lark = lark
        self.schemas = Schemas(root)
        self._rules: dict[str, str] = {}

    @abstractmethod
    def string(self, branch: Json) -> str: ...

    @abstractmethod
    def member(self, key: Key, schema: Any, *, top: bool) -> str:
        """`top` is for an argument, as against a member of one."""

    def arguments(self) -> str:
        objects = [
            self._members(branch, top=True)
            for branch in self.schemas.branches(self.schemas.root)
            if "object" in types(branch)
        ]
        return self.any_of(objects)

    def value(self, schema: Any) -> str:
        identity = repr(schema)
        if identity not in self._rules:
            self._rules[identity] = name = self.lark.reserve()
            branches = self.schemas.branches(schema)
            options = [self._typed(branch, kind) for branch in branches for kind in types(branch)]
            self.lark.define(name, self.any_of(options))
        return self._rules[identity]

    def text(self, branch: Json) -> str:
        """A terminal for a string's characters, unescaped."""
        if (values := listed(branch)) is not None:
            strings = (literal(value) for value in values if isinstance(value, str))
            return self.lark.terminal(" | ".join(strings))
        demands = []
        if "minLength" in branch or "maxLength" in branch:
            least, most = branch.get("minLength", 0), branch.get("maxLength")
            demands.append(f"/(?s:.{{{int(least)},{'' if most is None else int(most)}}})/")
        if "pattern" in branch:
            demands.append(regex(_anywhere(branch["pattern"])))
        if branch.get("format") in _FORMATS:
            demands.append(regex(_FORMATS[branch["format"]]))
        elif "format" in branch:
            self.schemas.unenforced.append("format")
        return self.lark.terminal(" & ".join(demands)) if demands else ANY_TEXT

    def any_of(self, options: list[str]) -> str:
        if not options:
            raise GrammarError("a part of it allows no value")
        return either(*options)

    def _possible(self, schema: Any) -> bool:
        return any(map(types, self.schemas.branches(schema)))

    def _typed(self, branch: Json, kind: str) -> str:
        if kind == "string":
            return self.string(branch)
        if (values := listed(branch)) is not None:
            return either(*(self._exactly(value) for value in values if _type_of(value) == kind))
        match kind:
            case "boolean":
                return either(self._exactly(True), self._exactly(False))
            case "null":
                return self._exactly(None)
            case "array":
                return f'"[" {self._items(branch)} "]"'
            case "object":
                return f'"{{" {self._members(branch, top=False)} "}}"'
            case _:
                bounds = {key: branch[key] for key in _NUMERIC if key in branch}
                return self.lark.json({"type": kind, **bounds})

    def _exactly(self, value: Any) -> str:
        match value:
            case bool() | None:
                return either(*map(literal, self.constants[value]))
            case list():
                items = [{"const": item} for item in value]
                shape = {"prefixItems": items, "minItems": len(items), "items": False}
                return self._typed(shape, "array")
            case dict():
                members = {key: {"const": item} for key, item in value.items()}
                shape = {"properties": members, "required": [*value], "additionalProperties": False}
                return self._typed(shape, "object")
            case _:
                return self.lark.json({"const": value})

    def _items(self, branch: Json) -> str:
        leading, rest = branch.get("prefixItems", []), branch.get("items", True)
        if isinstance(rest, list):
            leading, rest = rest, branch.get("additionalItems", True)
        least = int(branch.get("minItems", 0))
        most = len(leading) if rest is False else int(branch.get("maxItems", _LONGEST_ARRAY))
        most = min(most, int(branch.get("maxItems", most)))
        if not most:
            return '""'
        comma = literal(self.comma)
        first = [self.value(each) for each in leading[:most] or [rest]]
        tail = ""
        if more := most - len(first):
            bound = more if most < _LONGEST_ARRAY else ""
            tail = f"({comma} {self.value(rest)}){{{max(least - len(first), 0)},{bound}}}"
        for at, item in reversed(list(enumerate(first))):
            tail = self.lark.rule(f"({comma if at else ''} {item} {tail}){'?' * (at >= least)}")
        return tail

    def _members(self, branch: Json, *, top: bool) -> str:
        self.schemas.unenforced += filter(branch.__contains__, _UNENFORCED)
        others, required = branch.get("additionalProperties", True), branch.get("required", [])
        known: Json = dict(branch.get("properties", {}))
        known |= {key: others for key in required if key not in known}
        keys = sorted(known, key=str.lower) if self.sorts_keys else list(known)
        comma = literal(self.comma) if self.comma else ""
        opening = following = '""'  # The members from here on, as the first or after another.
        if self._possible(others):
            taken = f" & ~{either(*map(literal, keys))}" if keys else ""
            extra = self.member(Key(None, self.lark.terminal(_FREE_KEY + taken)), others, top=top)
            following = self.lark.rule(f"({comma} {extra})*")
            opening = self.lark.rule(f"({extra} {following})?")
        for key in reversed([key for key in keys if key in required or self._possible(known[key])]):
            member = self.lark.rule(self.member(Key(key, literal(key)), known[key], top=top))
            if key in required:
                opening = self.lark.rule(f"{member} {following}")
                following = self.lark.rule(f"{comma} {opening}")
            else:
                opening = self.lark.rule(f"{member} {following} | {opening}")
                following = self.lark.rule(f"({comma} {member})? {following}")
        return opening


def _anywhere(pattern: str) -> str:
    """A schema's pattern matches anywhere, except on a side where it is anchored."""
    before = "" if pattern.startswith("^") else "(?s:.*)"
    after = "" if re.search(r"(?<!\\)\$$", pattern) else "(?s:.*)"
    inner = pattern[not before : len(pattern) - (not after)]
    return f"{before}(?:{inner}){after}"

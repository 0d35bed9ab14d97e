"""From a JSON schema, as `enforceable` returns it, to a grammar in any notation.

Numbers are spelled as in JSON everywhere, and are left to llguidance.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from stoker.chat.grammar.checker import GrammarError
from stoker.chat.grammar.lark import ANY_TEXT, Lark, either, literal, regex
from stoker.chat.grammar.members import MOST_TRACKED, Members
from stoker.core.requests import Json

TYPES = ("string", "number", "boolean", "null", "array", "object")
_NUMERIC = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_ABOUT_KEYS = frozenset({"properties", "additionalProperties", "patternProperties"})
_ABOUT_ITEMS = frozenset({"items", "prefixItems"})
_DATE = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|[12]\d)|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
}
_MOST_BRANCHES = 1000
_MOST_STEPS = 200_000


class Key(NamedTuple):
    name: str | None
    """None for any key that the schema does not list."""
    terminal: str


class Schemas:
    """Resolves references and alternatives within one schema."""

    def __init__(self, root: Json) -> None:
        self.root = root
        self.unenforced: list[str] = []
        self._steps = 0

    def target(self, reference: str) -> Any:
        node = self.root
        for key in reference.split("/")[1:]:
            node = node[key]
        return node

    def branches(self, schema: Any, budget: int = 16) -> list[Json]:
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
            count = len(merged) * len(factor)
            self._steps += 1 + count
            if count > _MOST_BRANCHES or self._steps > _MOST_STEPS:
                raise GrammarError("it has too many alternatives")
            merged = [self._both(one, other, keyword) for one in merged for other in factor]
        return merged

    def _both(self, one: Json, other: Json, keyword: str) -> Json:
        both = one | other
        for key in (one.keys() & other.keys()) - {"properties", "const", "enum", "$defs"}:
            if key in _MERGERS:
                both[key] = _MERGERS[key](one[key], other[key])
            elif one[key] != other[key]:
                self.unenforced.append(keyword)
        if _ABOUT_KEYS & one.keys() and _ABOUT_KEYS & other.keys():
            names = one.get("properties", {}) | other.get("properties", {})
            self._steps += len(names)
            both["properties"] = {
                name: _all_of(_property(one, name), _property(other, name)) for name in names
            }
            self.unenforced += [keyword] * ("patternProperties" in both)
        if _ABOUT_ITEMS & one.keys() and _ABOUT_ITEMS & other.keys() and "prefixItems" in both:
            self.unenforced.append(keyword)
        if (ours := listed(one)) is not None and (theirs := listed(other)) is not None:
            both.pop("const", None)
            allowed = set(map(repr, theirs))
            both["enum"] = [value for value in ours if repr(value) in allowed]
        return both


def _property(branch: Json, name: str) -> Any:
    return branch.get("properties", {}).get(name, branch.get("additionalProperties", True))


def _all_of(one: Any, other: Any) -> Any:
    if one is True or one is other:
        return other
    return one if other is True else {"allOf": [one, other]}


def _common_types(one: str | list[str], other: str | list[str]) -> list[str]:
    ours, theirs = (
        [*kinds, "integer"] if "number" in kinds else kinds
        for kinds in (types({"type": one}), types({"type": other}))
    )
    return [kind for kind in dict.fromkeys(ours) if kind in theirs]


_MERGERS: Mapping[str, Callable[[Any, Any], Any]] = {
    "type": _common_types,
    "required": lambda one, other: list(dict.fromkeys([*one, *other])),
    **dict.fromkeys(("items", "additionalProperties"), _all_of),
    **dict.fromkeys(("minimum", "minLength", "minItems", "minProperties"), max),
    **dict.fromkeys(("maximum", "maxLength", "maxItems", "maxProperties"), min),
}
"""For a value that must fit two schemas, how a keyword that both have becomes one."""


def types(branch: Json) -> list[str]:
    named = branch.get("type", TYPES)
    allowed = [named] if isinstance(named, str) else list(named)
    if (values := listed(branch)) is None:
        return allowed
    allowed += ["number"] * ("integer" in allowed)
    found = dict.fromkeys(map(_type_of, values))
    return [kind for kind in found if kind in allowed]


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
    ordered = False
    """Whether required keys keep their order among themselves."""
    free_key = r"/[\p{L}\p{N}_][\p{L}\p{N}_. -]*/"

    def __init__(self, lark: Lark, root: Json) -> None:
        self.lark = lark
        self.schemas = Schemas(root)
        self._rules: dict[str, str] = {}

    @abstractmethod
    def string(self, branch: Json) -> str: ...

    @abstractmethod
    def member(self, key: Key, schema: Any, *, top: bool) -> str:
        """`top` is for an argument, as against a member of one."""

    def key(self, name: str) -> str:
        """The terminal of a listed key, which `free_key` is then kept from matching."""
        return literal(name)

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
            demands.append(f"/(?s:.{{{least},{'' if most is None else most}}})/")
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
                return self.lark.fixed_json({"type": kind, **bounds})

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
                return self.lark.fixed_json({"const": value})

    def _items(self, branch: Json) -> str:
        leading, rest = branch.get("prefixItems", []), branch.get("items", True)
        least, most = branch.get("minItems", 0), branch.get("maxItems", math.inf)
        if not self._possible(rest):
            most = min(most, len(leading))
        if least > most:
            raise GrammarError("a part of it allows no value")
        if not most:
            return '""'
        comma = literal(self.comma)
        first = [self.value(each) for each in leading[: min(most, len(leading))] or [rest]]
        tail = ""
        if more := most - len(first):
            bound = "" if more == math.inf else more
            tail = f"({comma} {self.value(rest)}){{{max(least - len(first), 0)},{bound}}}"
        for at, item in reversed(list(enumerate(first))):
            tail = self.lark.rule(f"({comma if at else ''} {item} {tail}){'?' * (at >= least)}")
        return tail

    def _members(self, branch: Json, *, top: bool) -> str:
        beyond = self._beyond(branch)
        self.schemas.unenforced += beyond
        others, required = branch.get("additionalProperties", True), branch.get("required", [])
        known: Json = dict(branch.get("properties", {}))
        known |= {key: others for key in required if key not in known}
        keys = sorted(known, key=str.lower) if self.sorts_keys else list(known)
        members, needed = Members(ordered=self.ordered), set(required)
        for key in keys:
            if key in needed or self._possible(known[key]):
                member = self.member(Key(key, self.key(key)), known[key], top=top)
                (members.required if key in needed else members.optional).append(member)
        if "patternProperties" in branch:
            others = True
        if self._possible(others):
            taken = f" & ~{either(*map(self.key, keys))}" if keys else ""
            free = Key(None, self.lark.terminal(self.free_key + taken))
            members.unlisted = self.member(free, others, top=top)
        if not beyond:
            members.least, members.most = (
                branch.get("minProperties", 0),
                branch.get("maxProperties"),
            )
        return members.rule(self.lark, literal(self.comma) if self.comma else "")

    def _beyond(self, branch: Json) -> list[str]:
        """The keywords of an object that `_members` cannot enforce."""
        countable = (
            len(branch.get("properties", {})) <= MOST_TRACKED
            and branch.get("additionalProperties") is False
            and "patternProperties" not in branch
        )
        keywords = () if countable else ("minProperties", "maxProperties", "patternProperties")
        return [keyword for keyword in keywords if keyword in branch]


def _anywhere(pattern: str) -> str:
    """A schema's pattern matches anywhere, except on a side where it is anchored."""
    before = "" if pattern.startswith("^") else "(?s:.*)"
    after = "" if re.search(r"(?<!\\)\$$", pattern) else "(?s:.*)"
    inner = pattern[not before : len(pattern) - (not after)]
    return f"{before}(?:{inner}){after}"

"""From a client's JSON schema to one that can be enforced, and a list of what cannot."""

import math
import re
from collections.abc import Iterator
from itertools import product
from typing import Any

from stoker.chat.grammar.checker import GrammarError
from stoker.chat.grammar.drafts import Plain, read_schema
from stoker.chat.grammar.lark import Lark
from stoker.core.requests import Json

DEEPEST = 64
_DEEPEST_THROUGH_REFERENCES = 2000
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs")
_ALTERNATIVES = ("anyOf", "oneOf", "allOf")
_HOLDERS_OF_SCHEMAS = ("items", "prefixItems", "additionalProperties", *_ALTERNATIVES)
_BRANCHING = frozenset({"anyOf", "oneOf", "$ref", "const", "enum"})
_ABOUT_KEYS = frozenset({"properties", "required", "minProperties", "patternProperties"})
_HARMLESS = frozenset({"type", "properties", "items", "additionalProperties", "format", "$ref"})
"""Keywords that cannot contradict each other."""
_RANGES = (
    ("minimum", "maximum"),
    *((f"min{what}", f"max{what}") for what in ("Length", "Items", "Properties")),
)
_KEYWORD = re.compile(r"\b(format|oneOf|m..Properties)\b")


def enforceable(lark: Lark, schema: Json, *, satisfiable: bool = False) -> Plain:
    """Only the keywords that are flawed or cannot be enforced are left out.

    A part that allows no value is valid, and counts as flawed only with `satisfiable`.
    """
    if any(depth > DEEPEST for _, depth in nested(schema)):
        raise GrammarError(f"it is nested more than {DEEPEST} levels deep")
    plain = read_schema(schema)
    _check_references(plain.schema)
    _cut_circles(plain)
    if satisfiable:
        _drop_empty_ranges(plain)
    alone = [each for each in plain.parts if not (_combines(each[1]) or {*each[1]} <= _HARMLESS)]
    # What is combined with other parts can be judged only once those are sound.
    for parts in (alone, [each for each in plain.parts if _combines(each[1])]):
        _drop_refused(lark, plain, parts, satisfiable=satisfiable)
    for warning in lark.check_schema(plain.schema):
        plain.unenforced += _KEYWORD.findall(warning)[:1] or [warning]
    _close_objects([part for _, part in plain.parts])
    return plain


def nested(value: Any) -> Iterator[tuple[Any, int]]:
    """Every list and object in a JSON value, with its depth."""
    pending = [(value, 1)]
    while pending:
        value, depth = pending.pop()
        if isinstance(value, dict | list):
            yield value, depth
            items = value.values() if isinstance(value, dict) else value
            pending += ((item, depth + 1) for item in items)


def subschemas(schema: Any) -> Iterator[Json]:
    if isinstance(schema, list):
        for item in schema:
            yield from subschemas(item)
    elif isinstance(schema, dict):
        yield schema
        for keyword in filter(schema.__contains__, _MAPS_OF_SCHEMAS):
            yield from subschemas(list(schema[keyword].values()))
        yield from subschemas([schema[key] for key in _HOLDERS_OF_SCHEMAS if key in schema])


def _check_references(schema: Json) -> None:
    """The compiler enters each target once, so this bounds its recursion."""
    references = [
        (depth, node["$ref"])
        for node, depth in nested(schema)
        if isinstance(node, dict) and isinstance(node.get("$ref"), str)
    ]
    depths = {target: depth for depth, target in sorted(references)}
    if sum(depths.values()) > _DEEPEST_THROUGH_REFERENCES:
        raise GrammarError("it has too many references")


def _cut_circles(plain: Plain) -> None:
    """Drops a reference that leads back to itself with no array or object on the way."""
    paths = {id(part): path for path, part in plain.parts}
    finished: dict[int, bool] = {}

    def visit(node: Any) -> None:
        if not isinstance(node, dict) or id(node) in finished:
            return
        finished[id(node)] = False
        if "$ref" in node:
            target = plain.definitions[node["$ref"].rpartition("/")[2]]
            if finished.get(id(target), True):
                visit(target)
            else:
                del node["$ref"]
                plain.note_flaw(paths[id(node)], "$ref", "it leads only back to itself")
        for keyword in _ALTERNATIVES:
            for each in node.get(keyword, ()):
                visit(each)
        finished[id(node)] = True

    for definition in plain.definitions.values():
        visit(definition)


def _combines(part: Json) -> bool:
    """Whether a value must fit both it and other parts."""
    beside = len(part) > 1 and not part.keys().isdisjoint(("$ref", *_ALTERNATIVES))
    return beside or len(part.get("allOf", ())) > 1


def _drop_empty_ranges(plain: Plain) -> None:
    """Either end may be the wrong one."""
    for (path, part), (low, high) in product(plain.parts, _RANGES):
        if part.get(low, -math.inf) > part.get(high, math.inf):
            for keyword in (low, high):
                del part[keyword]
                plain.note_flaw(path, keyword, f"{low} is greater than {high}")


def _drop_refused(
    lark: Lark, plain: Plain, parts: list[tuple[str, Json]], *, satisfiable: bool
) -> None:
    """Finds the refused parts by halving, and keeps each keyword that goes with those before it."""
    trials = [part if _combines(part) else _hollowed(part) for _, part in parts]
    if not parts or not _refusal(lark, plain, trials):
        return
    if half := len(parts) // 2:
        for some in (parts[:half], parts[half:]):
            _drop_refused(lark, plain, some, satisfiable=satisfiable)
        return
    [(path, part)], trial = parts, dict(trials[0])
    kept: Json = {}
    for keyword, value in trial.items():
        reason = _refusal(lark, plain, [kept | {keyword: value}])
        if not reason:
            kept[keyword] = value
        elif "Unsatisfiable" not in reason:
            del part[keyword]
            plain.leave_out(path, keyword, reason)
        elif satisfiable:
            del part[keyword]
            plain.note_flaw(path, keyword, reason)
    if "patternProperties" in trial.keys() - part.keys():
        part.pop("additionalProperties", None)  # It would now apply to their keys.


def _hollowed(part: Json) -> Json:
    return {keyword: _hollow(keyword, value) for keyword, value in part.items()}


def _hollow(keyword: str, value: Any) -> Any:
    """A keyword's value, with only `true` and `false` for the schemas within it."""
    if keyword in _MAPS_OF_SCHEMAS:
        return {key: each is not False for key, each in value.items()}
    if keyword not in _HOLDERS_OF_SCHEMAS:
        return value
    return [each is not False for each in value] if type(value) is list else value is not False


def _refusal(lark: Lark, plain: Plain, parts: list[Json]) -> str | None:
    """Why llguidance cannot write a value for each."""
    each = {"type": "array", "prefixItems": parts, "minItems": len(parts)}
    referring = any("$ref" in node for node in subschemas(parts))
    try:
        lark.check_schema(each | {"$defs": plain.definitions if referring else {}})
    except GrammarError as error:
        return str(error)
    return None


def _close_objects(nodes: list[Json]) -> None:
    """Where keys are listed, allows no others, or a small model would invent them without end.

    That only narrows the schema, unless an object's keys are listed in several places.
    """
    if any("allOf" in node or (_BRANCHING & {*node} and _ABOUT_KEYS & {*node}) for node in nodes):
        return
    for node in nodes:
        listed = node.get("properties", {})
        enough = listed and len(listed) >= node.get("minProperties", 0)
        if enough and all(key in listed for key in node.get("required", [])):
            node.setdefault("additionalProperties", False)

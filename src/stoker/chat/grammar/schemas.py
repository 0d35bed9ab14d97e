"""From a client's JSON schema to one that can be enforced, and a list of what cannot."""

import copy
import json
import re
from collections.abc import Iterator
from typing import Any

from stoker.chat.grammar.lark import GrammarError, Lark
from stoker.chat.markers import Markers
from stoker.core.requests import Json

DEEPEST = 64
_MOST_SUBSCHEMAS = 5000
_DEEPEST_THROUGH_REFERENCES = 2000
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_HOLDERS_OF_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_BRANCHING = frozenset({"anyOf", "oneOf", "$ref", "const", "enum"})
_ABOUT_KEYS = frozenset({"properties", "required", "minProperties", "patternProperties"})
_FRAGILE = (
    "pattern",
    "patternProperties",
    "required",
    "multipleOf",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
)
"""Keywords of which llguidance refuses some values that are in use, such as a look-ahead."""
_KEYWORD = re.compile(r"\b(format|oneOf|m..Properties)\b")


def enforceable(schema: Json) -> tuple[Json, list[str]]:
    """Returns a copy, and the keywords that it does not enforce."""
    _check_size(schema)
    schema = copy.deepcopy(schema)
    unenforced = []
    try:
        warnings = _warnings(schema)
    except GrammarError:
        unenforced = _drop_refused(schema)
        warnings = _warnings(schema)
    unenforced += [keyword for warning in warnings for keyword in _keywords(warning)]
    _close_objects(schema)
    return schema, list(dict.fromkeys(unenforced))


def nested(value: Any) -> Iterator[tuple[Any, int]]:
    """Every list and object in a JSON value, with its depth."""
    pending = [(value, 1)]
    while pending:
        value, depth = pending.pop()
        if isinstance(value, dict | list):
            yield value, depth
            items = value.values() if isinstance(value, dict) else value
            pending += ((item, depth + 1) for item in items)


def _check_size(schema: Json) -> None:
    references = []
    scopes = 0
    for node, depth in nested(schema):
        if depth > DEEPEST:
            raise GrammarError(f"it is nested more than {DEEPEST} levels deep")
        if isinstance(node, dict):
            scopes += any(isinstance(node.get(key), str) for key in ("$id", "id"))
            if isinstance(target := node.get("$ref"), str):
                references.append((depth, target))
    # The compiler enters each target once, so this bounds its recursion. With several base
    # addresses, equal references need not have one target.
    depths = {target: depth for depth, target in sorted(references)}.values()
    through = sum(depth for depth, _ in references) if scopes > 1 else sum(depths)
    if through > _DEEPEST_THROUGH_REFERENCES:
        raise GrammarError("it has too many references")
    if sum(1 for _ in _subschemas(schema)) > _MOST_SUBSCHEMAS:
        raise GrammarError(f"it has more than {_MOST_SUBSCHEMAS} parts")


def _subschemas(schema: Any) -> Iterator[Json]:
    if isinstance(schema, list):
        for item in schema:
            yield from _subschemas(item)
    elif isinstance(schema, dict):
        yield schema
        for keyword in _MAPS_OF_SCHEMAS:
            if isinstance(named := schema.get(keyword), dict):
                yield from _subschemas(list(named.values()))
        yield from _subschemas([schema[key] for key in _HOLDERS_OF_SCHEMAS if key in schema])


def _warnings(schema: Json) -> list[str]:
    lark = Lark(Markers({}))
    return lark.check(lark.json(schema))


def _drop_refused(schema: Json) -> list[str]:
    dropped = []
    for node in _subschemas(schema):
        for keyword in filter(node.__contains__, _FRAGILE):
            value = node[keyword]
            try:
                _warnings({keyword: dict.fromkeys(value, True) if type(value) is dict else value})
            except GrammarError:
                del node[keyword]
                dropped.append(keyword)
    return dropped


def _keywords(warning: str) -> list[str]:
    if listed := re.match(r"Unimplemented keys: (\[.*\])", warning):
        return list(json.loads(listed[1]))
    return _KEYWORD.findall(warning)[:1] or [warning]


def _close_objects(schema: Json) -> None:
    """Where keys are listed, allows no others, or a small model would invent them without end.

    That only narrows the schema, unless an object's keys are listed in several places.
    """
    nodes = list(_subschemas(schema))
    if any("allOf" in node or (_BRANCHING & {*node} and _ABOUT_KEYS & {*node}) for node in nodes):
        return
    for node in nodes:
        listed, required = node.get("properties"), node.get("required", [])
        if not (listed and isinstance(listed, dict) and isinstance(required, list)):
            continue
        if "minProperties" not in node and all(str(key) in listed for key in required):
            node.setdefault("additionalProperties", False)

"""From a tool's parameters to the grammar of its arguments.

An agent sends every tool of every MCP server that it knows, and cannot mend their schemas. So
unless a tool is strict, what cannot be used is relaxed: a keyword if that is enough, else an
argument, else all of them.
"""

from collections.abc import Callable

from stoker.chat.grammar.checker import GrammarError
from stoker.chat.grammar.drafts import Plain
from stoker.chat.grammar.lark import Lark
from stoker.chat.grammar.schemas import enforceable
from stoker.chat.grammar.values import types
from stoker.core.requests import Json, Tool

Notation = Callable[[Lark, Json], tuple[str, list[str]]]
"""A call format's `arguments_rule`."""


def fit_parameters(lark: Lark, tool: Tool, notation: Notation) -> tuple[Plain, str]:
    """What is enforced of the tool's schema, and the expression for that."""
    try:
        plain = _as_object(enforceable(lark, tool.parameters or {}, satisfiable=True))
        if tool.strict:
            plain.refuse_flaws()
        try:
            return plain, _compiled(lark, plain, notation)
        except (GrammarError, RecursionError):
            if tool.strict:
                raise
        _relax_arguments(lark, plain, notation)
        return plain, _compiled(lark, plain, notation)
    except (GrammarError, RecursionError) as error:
        if tool.strict:
            raise
        plain = Plain({"type": "object"}, flaws={"parameters": str(error)})
        return plain, _compiled(lark, plain, notation)


def _as_object(plain: Plain) -> Plain:
    """The root is copied, since a reference to it means it as it was."""
    root = plain.root = dict(plain.root)
    if "object" not in types({"type": root.get("type", "object")}):
        plain.flaws["type"] = 'its type is not "object"'
    root["type"] = "object"
    if root.get("properties") == {} and root.keys().isdisjoint(("anyOf", "oneOf", "allOf", "$ref")):
        root.setdefault("additionalProperties", bool(root.get("required")))
    return plain


def _compiled(lark: Lark, plain: Plain, notation: Notation) -> str:
    rule, unenforced = notation(lark, plain.schema)
    lark.check(rule)
    plain.unenforced += unenforced
    return rule


def _relax_arguments(lark: Lark, plain: Plain, notation: Notation) -> None:
    properties = plain.root["properties"] = dict(plain.root.get("properties", {}))
    for name, schema in properties.items():
        alone = {"type": "object", "properties": {name: schema}, "additionalProperties": False}
        try:
            _compiled(lark, Plain(alone, plain.definitions), notation)
        except (GrammarError, RecursionError) as error:
            properties[name] = {}
            plain.flaws[f"properties.{name}"] = str(error)

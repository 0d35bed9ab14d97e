"""JSON whose keys may come in any order.

llguidance compiles schemas itself, but it fixes the order of keys. So arrays and objects are
written here, cut into the lexemes that it would use, and every other value is left to it.
"""

import json
from contextlib import suppress
from typing import Any

from stoker.chat.grammar.checker import GrammarError
from stoker.chat.grammar.lark import Lark, literal
from stoker.chat.grammar.schemas import subschemas
from stoker.chat.grammar.values import Key, ValueGrammar, listed
from stoker.core.requests import Json

_ABOUT_PARTS = ("properties", "patternProperties", "additionalProperties", "items", "prefixItems")


def json_rule(lark: Lark, schema: Json, *, ordered: bool) -> str:
    """Where only llguidance's compiler can enforce a schema, the order is that of the schema."""
    if any(_has_orders(node, ordered=ordered) for node in subschemas(schema)):
        values = _JsonValues(lark, schema)
        values.ordered = ordered
        with suppress(GrammarError, RecursionError):
            rule = values.value(schema)
            lark.check(rule)
            if not values.schemas.unenforced:
                return rule
    return lark.fixed_json(schema)


def any_object_rule(lark: Lark) -> str:
    """A space may follow a bracket, where a model would begin a new line.

    Denied both, a small model takes a token such as `".` for the quote, and garbles the key.
    """
    key = lark.fixed_json({"type": "string"})
    scalar = lark.fixed_json({"type": ["string", "number", "boolean", "null"]})
    value = lark.reserve()

    def enclosed(opening: str, item: str, closing: str) -> str:
        return lark.rule(f'"{opening}" (" "? {item} (", " {item})* " "?)? "{closing}"')

    whole = enclosed("{", f'{key} ": " {value}', "}")
    lark.define(value, f"{scalar} | {whole} | {enclosed('[', value, ']')}")
    return whole


def _has_orders(node: Json, *, ordered: bool) -> bool:
    """Whether it lists a key that need not keep its place."""
    return bool(node.get("properties", {}).keys() - (node.get("required", ()) if ordered else ()))


class _JsonValues(ValueGrammar):
    comma = ", "
    free_key = r'/"([^"\\\x00-\x1f\x7f]|\\["\\bfnrt])*"/'

    def key(self, name: str) -> str:
        return literal(json.dumps(name, ensure_ascii=False))

    def member(self, key: Key, schema: Any, *, top: bool) -> str:
        return f'{key.terminal} ": " {self.value(schema)}'

    def string(self, branch: Json) -> str:
        return self._scalar(branch, "string")

    def _typed(self, branch: Json, kind: str) -> str:
        if kind not in ("array", "object"):
            return self._scalar(branch, kind)
        if listed(branch) is not None or (kind == "object" and self._beyond(branch)):
            definitions = self.schemas.root.get("$defs", {}) if "$ref" in repr(branch) else {}
            return self.lark.fixed_json(branch | {"type": kind, "$defs": definitions})
        return super()._typed(branch, kind)

    def _scalar(self, branch: Json, kind: str) -> str:
        own = {key: value for key, value in branch.items() if key not in (*_ABOUT_PARTS, "$defs")}
        # `types` calls all listed numbers "number", of which only the integers may be allowed.
        narrowed = {} if kind == "number" and "type" in own and listed(own) else {"type": kind}
        return self.lark.fixed_json(own | narrowed)

"""Builds a grammar in llguidance's dialect of Lark.

Its lexer is greedy and never backtracks. So where two alternatives begin alike, they must be cut
into the same lexemes, or one of them must be `lazy`, which wins as soon as it matches.
"""

import json
import re
from itertools import takewhile

from llguidance import regex_to_lark

from stoker.chat.grammar.checker import Checker, GrammarError
from stoker.chat.markers import Markers
from stoker.core.requests import Json

ANY_TEXT = "/(?s:.*)/"
_DEEPEST_RULE = 500
"""llguidance compiles by recursion, and a few thousand levels overflow the stack."""
_LARGEST_BYTES = 2**24
_NAME = re.compile(r"\b[rT]\d+\b")
_JSON_STYLE = {
    # Fixed whitespace cannot run away, and lets the grammar force whole keys.
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "lenient": True,
}


class Lark:
    """Methods take and return expressions."""

    def __init__(self, markers: Markers) -> None:
        self.checker = Checker()
        self._markers = markers
        self._lines: dict[str, str] = {}
        self._uses: dict[str, list[str]] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._depths: dict[str, int] = {}
        self._included: list[Json] = []
        self._size = 0

    def reserve(self) -> str:
        """A name for a rule that refers to itself."""
        name = f"r{len(self._depths)}"
        self._depths[name] = 0
        return name

    def define(self, name: str, body: str, *, options: str = "") -> str:
        self._size += len(body)
        if self._size > _LARGEST_BYTES:
            raise GrammarError("its grammar is too large")
        self._uses[name] = _NAME.findall(body)
        used = (self._depths.get(each, 0) for each in self._uses[name])
        self._depths[name] = 1 + max(used, default=0)
        if self._depths[name] > _DEEPEST_RULE:
            raise GrammarError("it has too many levels")
        self._lines[name] = f"{name}{options}: {body}"
        return name

    def rule(self, body: str, *, options: str = "") -> str:
        if (options, body) not in self._names:
            self._names[options, body] = self.define(self.reserve(), body, options=options)
        return self._names[options, body]

    def terminal(self, body: str) -> str:
        """One lexeme. Only here may `&` and `~` stand."""
        if ("terminal", body) not in self._names:
            self._names["terminal", body] = self.define(f"T{len(self._depths)}", body)
        return self._names["terminal", body]

    def json(self, schema: Json, *, ordered: bool = False) -> str:
        """Keys come in any order. With `ordered`, the required ones keep that of the schema."""
        from stoker.chat.grammar.json_values import json_rule  # It is built on this class.

        return json_rule(self, schema, ordered=ordered)

    def fixed_json(self, schema: Json) -> str:
        """By llguidance's own compiler, which fixes the order of all keys."""
        return self.rule(_fixed_json(schema))

    def include(self, grammar: str) -> str:
        """Another's grammar, whose names stay apart from ours."""
        name = f"included{len(self._included)}"
        self._included.append({"name": name, "lark_grammar": grammar})
        return f"@{name}"

    def marker(self, text: str) -> str:
        """A family's own text, in which the spelling of a control token is that token."""
        return " ".join(map(_part, self._markers.split(text)))

    def until(self, text: str, marker: str) -> str:
        """The terminal `text`, which ends at the first `marker`; and the marker."""
        parts = list(self._markers.split(marker))
        if isinstance(parts[0], str):
            lazy = self.rule(f"{text} {literal(parts[0])}", options="[lazy]")
            return " ".join([lazy, *map(_part, parts[1:])])
        return f"{text} {self.marker(marker)}"

    def without(self, text: str, marker: str) -> str:
        """The terminal `text`, where it does not hold `marker`."""
        spelled = list(takewhile(lambda part: isinstance(part, str), self._markers.split(marker)))
        if not spelled:
            return text
        return self.terminal(f"({text}) & ~({ANY_TEXT} {_part(spelled[0])} {ANY_TEXT})")

    def source(self, start: str) -> str:
        """With only the rules that `start` leads to."""
        lines, pending = {"start": f"start: {start}"}, _NAME.findall(start)
        while pending:
            if (name := pending.pop()) in self._lines and name not in lines:
                lines[name] = self._lines[name]
                pending += self._uses[name]
        main = {"name": "main", "lark_grammar": "\n".join(lines.values())}
        return json.dumps({"grammars": [main, *self._included]})

    def check(self, start: str) -> list[str]:
        """Compiles the grammar, and returns the warnings."""
        return self.checker.check(self.source(start))

    def check_schema(self, schema: Json) -> list[str]:
        """The same for a schema, which does not join the grammar."""
        return self.checker.check(f"start: {_fixed_json(schema)}")


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def regex(pattern: str) -> str:
    return f"/{regex_to_lark(pattern, 'dw')}/" if pattern else '""'


def either(*options: str) -> str:
    return f"({' | '.join(options)})"


def _fixed_json(schema: Json) -> str:
    return "%json " + json.dumps(schema | {"x-guidance": _JSON_STYLE})


def _part(part: int | str) -> str:
    return f"<[{part}]>" if isinstance(part, int) else literal(part)

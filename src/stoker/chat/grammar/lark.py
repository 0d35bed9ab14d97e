"""Builds a grammar in llguidance's dialect of Lark.

Its lexer is greedy and never backtracks. So where two alternatives begin alike, they must be cut
into the same lexemes, or one of them must be `lazy`, which wins as soon as it matches.
"""

import json
import re
from itertools import takewhile

from llguidance import LLMatcher, regex_to_lark

from stoker.chat.markers import Markers
from stoker.core.errors import InvalidRequestError
from stoker.core.requests import Json

ANY_TEXT = "/(?s:.*)/"
_DEEPEST_RULE = 500
"""llguidance compiles by recursion, and a few thousand levels overflow the stack."""
_RULE_NAME = re.compile(r"\br\d+\b")
_JSON_STYLE = {
    # Fixed whitespace cannot run away, and lets the grammar force whole keys.
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
}


class GrammarError(InvalidRequestError):
    """Its message is a reason, to which the catcher adds what was being compiled."""


class Lark:
    """Methods take and return expressions."""

    def __init__(self, markers: Markers) -> None:
        self._markers = markers
        self._lines: list[str] = []
        self._names: dict[tuple[str, str], str] = {}
        self._depths: dict[str, int] = {}
        self._included: list[Json] = []

    def reserve(self) -> str:
        """A name for a rule that refers to itself."""
        name = f"r{len(self._depths)}"
        self._depths[name] = 0
        return name

    def define(self, name: str, body: str, *, options: str = "") -> str:
        used = (self._depths.get(each, 0) for each in _RULE_NAME.findall(body))
        self._depths[name] = 1 + max(used, default=0)
        if self._depths[name] > _DEEPEST_RULE:
            raise GrammarError("it has too many properties or levels")
        self._lines.append(f"{name}{options}: {body}")
        return name

    def rule(self, body: str, *, options: str = "") -> str:
        if (options, body) not in self._names:
            self._names[options, body] = self.define(self.reserve(), body, options=options)
        return self._names[options, body]

    def terminal(self, body: str) -> str:
        """One lexeme. Only here may `&` and `~` stand."""
        if ("terminal", body) not in self._names:
            self._names["terminal", body] = name = f"T{len(self._names)}"
            self._lines.append(f"{name}: {body}")
        return self._names["terminal", body]

    def json(self, schema: Json, *, lenient: bool = True) -> str:
        styled = schema | {"x-guidance": _JSON_STYLE | {"lenient": lenient}}
        return self.rule("%json " + json.dumps(styled))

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
        main = {"name": "main", "lark_grammar": "\n".join([f"start: {start}", *self._lines])}
        return json.dumps({"grammars": [main, *self._included]})

    def check(self, start: str) -> list[str]:
        """Compiles the grammar, without the GIL, and returns the warnings."""
        failed, messages = LLMatcher.validate_grammar_with_warnings(self.source(start))
        if failed:
            raise GrammarError(_reason(messages[0]))
        return messages


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def regex(pattern: str) -> str:
    return f"/{regex_to_lark(pattern, 'dw')}/" if pattern else '""'


def either(*options: str) -> str:
    return f"({' | '.join(options)})"


def _part(part: int | str) -> str:
    return f"<[{part}]>" if isinstance(part, int) else literal(part)


def _reason(message: str) -> str:
    """Without the place and the excerpt, which are in a grammar that the client never saw."""
    reason = re.split(r"\n +\d+ \| ", message)[0]
    reason = re.sub(r"^(at )?\d+\(\d+\): (failed to compile JSON schema: )?", "", reason)
    words = " ".join(word for word in reason.split() if word.strip("^"))
    return words if len(words) < 400 else f"{words[:200]} ... {words[-200:]}"

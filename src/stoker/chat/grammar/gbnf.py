"""From llama.cpp's GBNF to Lark.

llguidance has a converter, but it misreads `.`, most escapes and some names. It also makes greedy
lexemes of rules, so that one which can end in a newline takes the newline that must follow it.
GBNF has no lexer. So here a grammar is one lexeme, or if it is recursive, each character is.
"""

import re
from collections.abc import Iterator

from stoker.chat.grammar.checker import GrammarError
from stoker.chat.grammar.lark import literal

_TOKEN = re.compile(
    r"""
      (?P<space> \s+ | \#.* )
    | (?P<rule> [\w-]+ ) \s* ::=
    | (?P<name> [\w-]+ )
    | " (?P<text> (?: [^"\\] | \\. )* ) "
    | \[ (?P<characters> (?: [^\]\\] | \\. )* ) \]
    | (?P<any> \. )
    | (?P<repeat> [*+?] | \{ \s* \d+ \s* (?: , \s* \d* \s* )? \} )
    | (?P<sign> [()|] )
    """,
    re.VERBOSE,
)
_CHARACTER = re.compile(r"\\x[\da-fA-F]{2}|\\u[\da-fA-F]{4}|\\U[\da-fA-F]{8}|\\.|(?s:.)")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

_Rules = dict[str, list[re.Match[str]]]


def from_gbnf(grammar: str) -> str:
    rules = _rules(grammar)
    uses = {name: {each["name"] for each in body if each["name"]} for name, body in rules.items()}
    if "root" not in rules:
        raise GrammarError("it has no rule named root")
    if missing := set().union(*uses.values()) - rules.keys():
        raise GrammarError(f"it uses the rule {min(missing)[:100]}, which it does not define")
    regular: set[str] = set()
    while found := {name for name in rules.keys() - regular if uses[name] <= regular}:
        regular |= found
    prefix = "T" if "root" in regular else "r"
    names = {name: f"{prefix}{at}" for at, name in enumerate(rules)}
    lines = (f"{names[name]}: {_body(body, names)}" for name, body in rules.items())
    return "\n".join([f"start: {names['root']}", *lines])


def _rules(grammar: str) -> _Rules:
    rules: _Rules = {}
    body: list[re.Match[str]] | None = None
    for token in _tokens(grammar):
        if token["rule"]:
            body = rules[token["rule"]] = []
        elif body is None:
            raise _error(grammar, token.start(), "a rule must begin with its name and ::=")
        else:
            body.append(token)
    return rules


def _tokens(grammar: str) -> Iterator[re.Match[str]]:
    at = 0
    while at < len(grammar):
        if not (token := _TOKEN.match(grammar, at)):
            raise _error(grammar, at, "this is not GBNF that Stoker reads")
        if not token["space"]:
            yield token
        at = token.end()


def _body(tokens: list[re.Match[str]], names: dict[str, str]) -> str:
    groups: list[list[str]] = [[]]
    for token in tokens:
        items = groups[-1]
        if token["sign"] == "(":
            groups.append([])
        elif token["sign"] == ")" and len(groups) > 1:
            groups[-2].append(f"({_sequence(groups.pop())})")
        elif token["sign"] == "|":
            items += ["|"] if items and items[-1] != "|" else ['""', "|"]
        elif token["repeat"] and items and items[-1] != "|":
            item = items[-1] if items[-1][-1] not in "*+?}" else f"({items[-1]})"
            items[-1] = item + "".join(token["repeat"].split())
        elif token["sign"] or token["repeat"]:
            raise _error(
                token.string, token.start(), "nothing comes before this that it can apply to"
            )
        else:
            items.append(names[token["name"]] if token["name"] else _lexeme(token))
    if len(groups) > 1:
        raise _error(tokens[0].string, tokens[0].start(), "this rule lacks a closing bracket")
    return _sequence(groups[0])


def _sequence(items: list[str]) -> str:
    return " ".join(items if items and items[-1] != "|" else [*items, '""'])


def _lexeme(token: re.Match[str]) -> str:
    if token["any"]:
        return "/(?s:.)/"
    if token["text"] is not None:
        characters = (_character(each, token) for each in _CHARACTER.findall(token["text"]))
        return f"({_sequence([*map(literal, characters)])})"
    negated = token["characters"].startswith("^")
    spelled, ranges = _CHARACTER.findall(token["characters"][negated:]), []
    while spelled:
        ends = spelled[:3:2] if len(spelled) > 2 and spelled[1] == "-" else spelled[:1]
        ranges.append("-".join(f"\\x{{{ord(_character(end, token)):x}}}" for end in ends))
        del spelled[: 2 * len(ends) - 1]
    return f"/[{'^' * negated}{''.join(ranges)}]/" if ranges else "/(?s:.)/" if negated else '""'


def _character(spelled: str, token: re.Match[str]) -> str:
    if len(spelled) > 2:
        code = int(spelled[2:], 16)
        if code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF:
            return chr(code)
    elif len(spelled) == 1 or spelled[1] in _ESCAPES or not spelled[1].isalnum():
        return spelled if len(spelled) == 1 else _ESCAPES.get(spelled[1], spelled[1])
    raise _error(token.string, token.start(), f"{spelled} stands for no character")


def _error(grammar: str, at: int, reason: str) -> GrammarError:
    line = grammar.count("\n", 0, at) + 1
    return GrammarError(f"in line {line}, at {grammar[at : at + 20]!r}: {reason}")

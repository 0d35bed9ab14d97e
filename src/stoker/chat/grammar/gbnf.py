"""From llama.cpp's GBNF to Lark.

llguidance has a converter, but it misreads `.`, most escapes and some names.

GBNF has no lexer, and llguidance's is greedy. A grammar without recursion becomes one lexeme, which
is exact. In any other, a lexeme for each character would be exact too, but far too slow. There
each rule without recursion is a lexeme, less the whitespace at its end, or `ws "\\n"` could never
reach its newline.
"""

import re
from collections.abc import Iterator
from itertools import accumulate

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

_BLANK = re.compile(r"([ \t]|\\[nrt])*")

_Body = list[re.Match[str]]


def from_gbnf(grammar: str) -> str:
    rules = _rules(grammar)
    uses = {name: {each["name"] for each in body if each["name"]} for name, body in rules.items()}
    if "root" not in rules:
        raise GrammarError("it has no rule named root")
    if missing := set().union(*uses.values()) - rules.keys():
        raise GrammarError(f"it uses the rule {min(missing)[:100]}, which it does not define")
    regular = _closed(uses)
    blank = _closed({name: uses[name] for name in regular if all(map(_is_blank, rules[name]))})
    as_lexeme, as_rule = ({name: f"{kind}{at}" for at, name in enumerate(rules)} for kind in "Tr")
    lines = [f"start: {(as_lexeme if 'root' in regular else as_rule)['root']}"]
    for name, body in rules.items():
        cut, head = 0, ""
        if name in regular:
            lines.append(f"{as_lexeme[name]}: {_body(body, as_lexeme)}")
        if name in regular and name not in blank:
            cut, head = _blank_end(body, blank), f"{as_lexeme[name]}_HEAD"
            lines.append(f"{head}: {_body(body[:cut], as_lexeme)}")
        lines.append(f"{as_rule[name]}: {head} {_body(body[cut:], as_rule)}")
    return "\n".join(lines)


def _closed(uses: dict[str, set[str]]) -> set[str]:
    """Those of these rules that lead only to others of them, and never round in a circle."""
    closed: set[str] = set()
    while found := {name for name in uses.keys() - closed if uses[name] <= closed}:
        closed |= found
    return closed


def _is_blank(token: re.Match[str]) -> bool:
    """Whether it brings nothing but whitespace, names aside."""
    return not token["any"] and bool(_BLANK.fullmatch(token["text"] or token["characters"] or ""))


def _blank_end(body: _Body, blank: set[str]) -> int:
    """Where the whitespace begins with which a rule ends."""
    cut = len(body)
    depths = accumulate((token["sign"] == "(") - (token["sign"] == ")") for token in body)
    if any(token["sign"] == "|" and not depth for token, depth in zip(body, depths, strict=True)):
        return cut
    for at, token in reversed(list(enumerate(body))):
        if token["sign"] or not _is_blank(token) or (token["name"] and token["name"] not in blank):
            break
        if not token["repeat"]:
            cut = at
    return cut


def _rules(grammar: str) -> dict[str, _Body]:
    rules: dict[str, _Body] = {}
    body: _Body | None = None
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


def _body(tokens: _Body, names: dict[str, str]) -> str:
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
        spelled = _CHARACTER.findall(token["text"])
        return literal("".join(_character(each, token) for each in spelled))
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

"""The grammar of each kind of structured output."""

import re

from stoker.chat.grammar.checker import GrammarError
from stoker.chat.grammar.gbnf import from_gbnf
from stoker.chat.grammar.json_values import any_object_rule
from stoker.chat.grammar.lark import Lark, literal, regex
from stoker.chat.grammar.schemas import enforceable
from stoker.core.requests import ChoiceFormat, GrammarFormat, JsonFormat, OutputFormat, RegexFormat

_LONGEST_REGEX = 10_000
_LONGEST_GRAMMAR = 50_000
_MOST_RULES = 1000
_RULE_OR_GROUP = re.compile(r"^[ \t]*[?!]?[\w-]+[^:\n]*:|[(\[]", re.MULTILINE)
_LARK_START = re.compile(r"^[ \t]*[?!]?start[ \t]*(\[.*\][ \t]*)?:(?!:=)", re.MULTILINE)


def format_rule(lark: Lark, output: OutputFormat) -> tuple[str, list[str]]:
    """The expression, and the keywords that it does not enforce."""
    match output:
        case JsonFormat(schema) if schema == {"type": "object"}:
            return any_object_rule(lark), []
        case JsonFormat(schema):
            plain = enforceable(lark, schema)
            plain.refuse_flaws()
            # A schema's author may put the reasons before the verdict, so that the model does.
            return lark.json(plain.schema, ordered=True), plain.unenforced
        case RegexFormat(pattern):
            if len(pattern) > _LONGEST_REGEX:
                raise GrammarError(f"it is longer than {_LONGEST_REGEX} characters")
            return regex(pattern), []
        case ChoiceFormat(choices):
            return lark.terminal(" | ".join(map(literal, choices))), []
        case GrammarFormat(grammar):
            return lark.include(_as_lark(grammar)), []


def _as_lark(grammar: str) -> str:
    """From GBNF or Lark. It is kept small enough not to overflow the compiler's stack."""
    if len(grammar) > _LONGEST_GRAMMAR:
        raise GrammarError(f"it is longer than {_LONGEST_GRAMMAR} characters")
    if len(_RULE_OR_GROUP.findall(grammar)) > _MOST_RULES:
        raise GrammarError(f"it has more than {_MOST_RULES} rules and groups")
    if not _LARK_START.search(grammar):
        if "::=" not in grammar:
            raise GrammarError("it is neither Lark nor GBNF, as it lacks `start:` and `root ::=`")
        return from_gbnf(grammar)
    if "%json" in grammar:
        raise GrammarError("it holds %json, and a schema is taken only as a schema")
    return grammar

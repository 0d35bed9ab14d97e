"""The grammar of each kind of structured output."""

import re

from llguidance.gbnf_to_lark import any_to_lark

from stoker.chat.grammar.lark import GrammarError, Lark, literal, regex
from stoker.chat.grammar.schemas import enforceable
from stoker.core.requests import ChoiceFormat, GrammarFormat, JsonFormat, OutputFormat, RegexFormat

_LONGEST_REGEX = 10_000
_LONGEST_GRAMMAR = 50_000
_MOST_RULES = 1000
_RULE_OR_GROUP = re.compile(r"^[ \t]*[?!]?[\w-]+[^:\n]*:|[(\[]", re.MULTILINE)


def format_rule(lark: Lark, output: OutputFormat) -> tuple[str, list[str]]:
    """The expression, and the keywords that it does not enforce."""
    match output:
        case JsonFormat(schema):
            schema, unenforced = enforceable(schema)
            return lark.json(schema), unenforced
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
    if "%json" in grammar:
        raise GrammarError("it holds %json, and a schema is taken only as a schema")
    try:
        return any_to_lark(grammar)
    except Exception as error:  # The converter raises plain Exceptions.
        raise GrammarError(f"it is neither Lark nor GBNF: {str(error)[:200]}") from None

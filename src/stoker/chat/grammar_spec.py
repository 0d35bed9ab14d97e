"""From what a request demands of its reply to the grammar spec that the engine follows.

Everything is compiled here once, so that a bad schema is refused before a reply has begun.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from stoker.chat.expectation import Expectation
from stoker.chat.grammar.checker import GrammarError
from stoker.chat.grammar.formats import format_rule
from stoker.chat.grammar.lark import ANY_TEXT, Lark, literal
from stoker.chat.grammar.parameters import fit_parameters
from stoker.chat.markers import Markers
from stoker.core.engine import GrammarSpec, ThinkingBudget
from stoker.core.errors import InvalidRequestError
from stoker.core.requests import ChatRequest, Json, JsonFormat, OutputFormat, Tool

_LARGEST_BYTES = 2**20
_GAP = r"/\n{0,2}/"


def completion_grammar_spec(output: OutputFormat | None) -> tuple[GrammarSpec | None, list[str]]:
    """The grammar spec if one is needed, and the names of what it does not enforce."""
    if output is None:
        return None, []
    writer = _Writer(Markers({}))
    return GrammarSpec(writer.lark.source(writer.answer(output))), writer.ignored


def chat_grammar_spec(
    request: ChatRequest, expected: Expectation
) -> tuple[GrammarSpec | None, Expectation, list[str]]:
    """The grammar spec if one is needed, what it lets a reply hold, and what it does not enforce.

    The reply's parser needs the tools' schemas as the grammar has read them.
    """
    output, budget = request.options.output_format, _budget(request, expected)
    if not (request.tools or output or budget):
        return None, expected, []
    writer = _Writer(expected.markers)
    lark = writer.lark
    answer = writer.answer(output) if output else None
    tools, arguments = [], {}
    for tool in expected.policy.tools:
        schema, arguments[tool.name] = writer.arguments(tool, expected)
        tools.append(replace(tool, parameters=schema))
    policy = replace(expected.policy, tools=tuple(tools))
    rest = lark.rule(expected.call_format.grammar(lark, policy, arguments, answer))
    start = _after_reasoning(lark, expected, rest)
    if arguments:
        with _compiling("The tools", "tools"):
            lark.check(start)
    spec = GrammarSpec(lark.source(start), budget, _rivals_of_answer(expected))
    return spec, replace(expected, policy=policy), writer.ignored


def _rivals_of_answer(expected: Expectation) -> tuple[str, ...]:
    """A model that wants prose, and is left a call or a brace, would otherwise call for ever."""
    policy, call_format = expected.policy, expected.call_format
    if not (policy.tools and policy.formatted) or policy.required or call_format.frames_answers:
        return ()
    return tuple(each for each in call_format.triggers if not each.startswith("{"))


def _after_reasoning(lark: Lark, expected: Expectation, rest: str) -> str:
    thinking, stage = expected.thinking, expected.stage
    if not thinking or stage == "in_answer":
        return rest
    if stage == "before_answer":
        return f"{_GAP} {rest}"
    thought = f"{lark.until(ANY_TEXT, thinking.closing)} {_GAP} {rest}"
    if stage == "in_reasoning":
        return thought
    # Where no free text may come first, whitespace would leave the model no choice but to reason.
    free = not (
        expected.policy.formatted or expected.policy.required or expected.call_format.frames_answers
    )
    space = r"/[ \n]*/" if free else literal("")
    return f"{lark.until(space, thinking.opening)} {thought} | {rest}"


def _budget(request: ChatRequest, expected: Expectation) -> ThinkingBudget | None:
    """A model whose template has no switch for reasoning is given no tokens for it."""
    tokens = 0 if request.reasoning.enabled is False else request.reasoning.budget
    if tokens is None or not expected.may_reason or not expected.thinking:
        return None
    opening = "" if expected.stage == "in_reasoning" else expected.thinking.opening.lstrip()
    return ThinkingBudget(tokens, opening, expected.thinking.closing, expected.thinking.ending)


class _Writer:
    def __init__(self, markers: Markers) -> None:
        self.lark = Lark(markers)
        self.ignored: list[str] = []
        self._size = 0

    def answer(self, output: OutputFormat) -> str:
        is_json = isinstance(output, JsonFormat)
        param = "response_format" if is_json else "structured_outputs"
        with _compiling("The schema" if is_json else "The output format", param):
            self._count(repr(output))
            rule, unenforced = format_rule(self.lark, output)
            self._note(unenforced, param, strict=isinstance(output, JsonFormat) and output.strict)
            self.lark.check(rule)
        return rule

    def arguments(self, tool: Tool, expected: Expectation) -> tuple[Json, str]:
        """The schema that is enforced, and its expression."""
        with _compiling(f"The parameters of the tool {tool.name!r}", "tools"):
            self._count(json.dumps(tool.parameters))
            plain, rule = fit_parameters(self.lark, tool, expected.call_format.arguments_rule)
            self._note([*plain.flaws, *plain.unenforced], f"tools.{tool.name}", strict=tool.strict)
        return plain.schema, rule

    def _count(self, text: str) -> None:
        self._size += len(text)
        self.lark.checker.allow_for(len(text))
        if self._size > _LARGEST_BYTES:
            raise GrammarError("a request's schemas and grammars may take 1 MiB together")

    def _note(self, unenforced: list[str], where: str, *, strict: bool) -> None:
        keywords = list(dict.fromkeys(unenforced))
        if strict and keywords:
            raise GrammarError(
                f"{', '.join(keywords)} cannot be enforced as it is used here. Take that out, or "
                "leave out `strict` to have the rest enforced"
            )
        self.ignored += (f"{where}.{keyword}" for keyword in keywords)


@contextmanager
def _compiling(subject: str, param: str) -> Iterator[None]:
    try:
        yield
    except GrammarError as error:
        raise InvalidRequestError(f"{subject} cannot be used: {error}.", param=param) from None
    except RecursionError:
        raise InvalidRequestError(
            f"{subject} cannot be used: it is nested too deeply.", param=param
        ) from None

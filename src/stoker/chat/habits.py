"""What a chat template does with tools, found by rendering a conversation that has some."""

from dataclasses import dataclass, replace

from stoker.chat.syntaxes import BUILT_IN, SYNTAXES, Syntax
from stoker.chat.template import Template, TemplateRefusedError
from stoker.core.requests import Json

_DESCRIPTION = "probe_description"
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}}
_TOOL = {"name": "probe", "description": _DESCRIPTION, "parameters": _PARAMETERS}
_QUESTION = {"role": "user", "content": "Question"}


@dataclass(frozen=True, slots=True)
class Habits:
    """What the template leaves undone is done for it, in the messages' text."""

    syntax: Syntax = BUILT_IN
    shows_tools: bool = False
    writes_calls: bool = False
    writes_parallel_calls: bool = False
    shows_results: bool = False
    takes_null_tools: bool = True
    """transformers passes None where there are no tools, and a few templates loop over that."""


def observe(template: Template, special_tokens: Json) -> Habits:
    def render(messages: list[Json], tools: list[Json] | None) -> str:
        variables = {"messages": messages, "tools": tools, "add_generation_prompt": True}
        try:
            return template.render(special_tokens | variables)
        except TemplateRefusedError:
            return ""

    habits = Habits(takes_null_tools=bool(render([_QUESTION], None)))
    tools: list[Json] = [{"type": "function", "function": _TOOL}]
    sample = render(_conversation(1), tools)
    syntax = next((each for each in SYNTAXES if each.recognises(sample, "called")), None)
    if syntax is None:  # Calls in an unknown syntax could be neither constrained nor read.
        return habits
    return replace(
        habits,
        syntax=syntax,
        shows_tools=_DESCRIPTION in sample,
        writes_calls="argument0" in sample,
        writes_parallel_calls="argument1" in render(_conversation(2), tools),
        shows_results="result0" in sample,
    )


def _conversation(count: int) -> list[Json]:
    calls = [
        {
            "id": f"call0000{at}",
            "type": "function",
            "function": {"name": "called", "arguments": {"key": f"argument{at}"}},
        }
        for at in range(count)
    ]
    results = [
        {"role": "tool", "tool_call_id": call["id"], "name": "called", "content": f"result{at}"}
        for at, call in enumerate(calls)
    ]
    return [_QUESTION, {"role": "assistant", "content": "", "tool_calls": calls}, *results]

"""What a chat template does with tools and reasoning, found by rendering samples."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from stoker.chat.template import Template, TemplateRefusedError
from stoker.chat.thinking import SWITCHES, Switch, ThinkingMarkers, find_thinking
from stoker.chat.tool_formats import BUILT_IN, TOOL_CALL_FORMATS, ToolCallFormat
from stoker.core.requests import Json

_DESCRIPTION = "probe_description"
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}}
_TOOL = {"name": "probe", "description": _DESCRIPTION, "parameters": _PARAMETERS}
_QUESTION = {"role": "user", "content": "Question"}
_NAME = "called"
_PREAMBLE = "preamble0"
_CALLS = [(_NAME, {"key": f"argument{at}", "list": ["item"]}) for at in range(2)]

ArgumentForm = Callable[[Json], Any]


def _as_object(arguments: Json) -> Json:
    return arguments


def _as_text(arguments: Json) -> str:
    return json.dumps(arguments, ensure_ascii=False)


def _flat(arguments: Json) -> Json:
    """For templates that would print a list or an object as Python does."""
    return {
        key: json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
        for key, value in arguments.items()
    }


_FORMS = (_as_object, _as_text, _flat)


@dataclass(frozen=True, slots=True)
class TemplateCapabilities:
    """What the template supports. Whatever it lacks is emulated by rewriting the messages."""

    call_format: ToolCallFormat = BUILT_IN
    has_call_format: bool = False
    """Whether the call format is the model's own, and so needs no explaining."""
    shows_tools: bool = False
    writes_calls: bool = False
    writes_parallel_calls: bool = False
    shows_text_beside_calls: bool = True
    shows_results: bool = False
    argument_form: ArgumentForm = _as_object
    takes_null_tools: bool = True
    """transformers passes None where there are no tools, and a few templates loop over that."""
    takes_empty_answers: bool = True
    thinking: ThinkingMarkers | None = None
    switch: Switch = SWITCHES[0]


def detect_capabilities(template: Template, special_tokens: Json) -> TemplateCapabilities:
    plain = _Probe(template, special_tokens)
    with_tools = plain.given(tools=[{"type": "function", "function": _TOOL}])
    listing = with_tools.render()
    capabilities = TemplateCapabilities(
        takes_null_tools=bool(plain.given(tools=None).render()),
        takes_empty_answers=bool(plain.render({"role": "assistant", "content": ""}, _QUESTION)),
        thinking=find_thinking(template.source + listing),
        switch=next(filter(plain.heeds, SWITCHES), SWITCHES[0]),
    )
    shows_tools = _DESCRIPTION in listing
    probe = with_tools if listing else plain
    samples = [probe.calling(1, form, content) for form in _FORMS for content in ("", None)]
    written = [sample for sample in samples if "argument0" in sample]
    call_format = _find_call_format(written, template.source + listing)
    if written and not call_format:  # Its calls could be neither constrained nor read.
        return capabilities
    capabilities = replace(
        capabilities,
        call_format=call_format or BUILT_IN,
        has_call_format=bool(call_format),
        shows_tools=shows_tools,
    )
    marked = _tells_results_apart(probe)
    if not (call_format and (form := _find_form(probe, call_format))):
        shown = _shows_results_of_text(probe, capabilities)
        return replace(capabilities, shows_results=marked and shown)
    return replace(
        capabilities,
        argument_form=form,
        writes_calls=True,
        shows_text_beside_calls=_PREAMBLE in probe.calling(1, form, _PREAMBLE),
        writes_parallel_calls="argument1" in probe.calling(2, form, call_format.empty_content),
        shows_results=marked and "result0" in probe.calling(1, form, call_format.empty_content),
    )


@dataclass(frozen=True, slots=True)
class _Probe:
    template: Template
    variables: Json

    def given(self, **variables: Any) -> "_Probe":
        return replace(self, variables=self.variables | variables)

    def render(self, *after_question: Json) -> str:
        """Empty if the template refuses."""
        turns = {"messages": [_QUESTION, *after_question], "add_generation_prompt": True}
        try:
            return self.template.render(self.variables | turns)
        except TemplateRefusedError:
            return ""

    def heeds(self, switch: Switch) -> bool:
        on, off = (self.given(**switch.set(each)).render() for each in (True, False))
        return on != off

    def calling(self, count: int, form: ArgumentForm, content: str | None) -> str:
        calls = [
            {
                "id": _id(at),
                "type": "function",
                "function": {"name": name, "arguments": form(given)},
            }
            for at, (name, given) in enumerate(_CALLS[:count])
        ]
        turn = {"role": "assistant", "content": content, "tool_calls": calls}
        return self.render(turn, *_results(count, "tool"))


def _find_call_format(written: list[str], source: str) -> ToolCallFormat | None:
    """Some families differ only in their whitespace, or in what is around their answers."""

    def fit(call_format: ToolCallFormat) -> tuple[bool, bool]:
        call = call_format.write(_CALLS[:1])
        return any(call in sample for sample in written), call_format.is_hinted(source)

    if not written:
        return next(
            (call_format for call_format in TOOL_CALL_FORMATS if call_format.is_hinted(source)),
            None,
        )
    found = (
        each for each in TOOL_CALL_FORMATS if any(each.recognises(text, _NAME) for text in written)
    )
    return max(found, key=fit, default=None)


def _find_form(probe: _Probe, call_format: ToolCallFormat) -> ArgumentForm | None:
    """None also for a template that drops the calls of a turn which has text."""
    call = call_format.write(_CALLS[:1])
    return max(
        (form for form in _FORMS if "argument0" in probe.calling(1, form, _PREAMBLE)),
        key=lambda form: call in probe.calling(1, form, call_format.empty_content),
        default=None,
    )


def _shows_results_of_text(probe: _Probe, capabilities: TemplateCapabilities) -> bool:
    """Many templates print any role. That proves nothing unless the model knows of tools."""
    turn = {"role": "assistant", "content": capabilities.call_format.write(_CALLS)}
    shown, unknown = (probe.render(turn, *_results(2, role)).lower() for role in ("tool", "xyzzy"))
    knows_role = capabilities.shows_tools or shown != unknown.replace("xyzzy", "tool")
    return knows_role and "result0" in shown and "result1" in shown


def _tells_results_apart(probe: _Probe) -> bool:
    """SmolLM3's writes one just as a user's turn, and the model takes it for the user's words."""
    turn = {"role": "assistant", "content": _PREAMBLE}
    as_result, as_user = (probe.render(turn, *_results(1, role)) for role in ("tool", "user"))
    return as_result != as_user or "result0" not in as_user


def _results(count: int, role: str) -> list[Json]:
    return [
        {"role": role, "tool_call_id": _id(at), "name": _NAME, "content": f"result{at}"}
        for at in range(count)
    ]


def _id(number: int) -> str:
    return f"call0000{number}"

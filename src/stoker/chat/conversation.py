"""A request's messages and tools, in the form that one template takes.

All that comes from the client is shielded here, before any of a call format's markers join it.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from stoker.chat.capabilities import TemplateCapabilities
from stoker.chat.history import decoded, one_call_a_turn, paired, result_as_text
from stoker.chat.image_marks import marked_content
from stoker.chat.spans import SpanEncoder
from stoker.chat.tool_formats import ToolCallFormat
from stoker.core.requests import ChatRequest, Json, Message, Tool, ToolCall

_TOOLS = "You can use these tools:\n{tools}"
# Without their last sentences, SmolLM2-1.7B greets with a call, and answers a result with another.
_HOW_TO_CALL = """\
If a tool is needed, write:
{example}
If no tool is needed, or you already have its result, answer the user directly in plain text."""
_AFTER_RESULTS = "Use this to answer me, or to go on with the task. Do not repeat a call."
# Kept from its trigger by the grammar alone, SmolLM3 writes the call out as its answer.
_NO_CALL = "Answer without calling a tool."
_NAMES_FOR_REASONING = ("reasoning_content", "reasoning", "thinking", "tool_plan")


def arrange(
    request: ChatRequest, capabilities: TemplateCapabilities, spans: SpanEncoder
) -> list[Message]:
    call_format = capabilities.call_format
    shielded = [_shielded(message, spans) for message in request.messages]
    messages = paired(shielded, call_format.call_id)
    may_call = bool(request.tools) and request.tool_choice.mode != "none"
    if not (capabilities.writes_calls or capabilities.shows_tools or may_call):
        return _results_as_turns(list(_calls_recounted(messages)), None)
    if not capabilities.writes_calls:
        messages = [_calls_as_text(message, call_format) for message in messages]
    elif not capabilities.writes_parallel_calls:
        messages = list(one_call_a_turn(messages))
    if not capabilities.shows_results:
        tags = call_format.around_result if capabilities.has_call_format else None
        messages = _results_as_turns(messages, tags)
    if may_call and (instructions := _instructions(request.tools, capabilities, spans)):
        messages = _with_instructions(messages, instructions)
    if request.tools and capabilities.shows_tools and not may_call:
        messages = _with_note(messages, _NO_CALL)
    return messages


def message_for_template(message: Message, capabilities: TemplateCapabilities) -> Json:
    fields: Json = {"role": message.role, "content": message.content}
    if message.name:
        fields["name"] = message.name
    if message.role == "tool":
        fields["tool_call_id"] = message.tool_call_id
    if message.reasoning:
        fields |= dict.fromkeys(_NAMES_FOR_REASONING, message.reasoning)
    if message.tool_calls:
        fields["tool_calls"] = [
            _call_for_template(call, capabilities) for call in message.tool_calls
        ]
        fields["content"] = message.content or capabilities.call_format.empty_content
        crowded = capabilities.call_format.frames_answers and message.reasoning
        if message.content and (crowded or not capabilities.shows_text_beside_calls):
            # These templates have one place for what precedes a call.
            both = "\n\n".join(filter(None, (message.reasoning, message.content)))
            fields |= dict.fromkeys(_NAMES_FOR_REASONING, both) | {"content": ""}
    elif message.role == "assistant" and not capabilities.takes_empty_answers:
        fields["content"] = message.content or " "
    return fields


def tool_for_template(tool: Tool) -> Json:
    parameters = tool.parameters or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _call_for_template(call: ToolCall, capabilities: TemplateCapabilities) -> Json:
    function = {
        "name": call.name,
        "arguments": capabilities.argument_form(json.loads(call.arguments)),
    }
    return {"id": call.id, "type": "function", "function": function}


def _shielded(message: Message, spans: SpanEncoder) -> Message:
    """Arguments are decoded first, since JSON's escapes can spell a control token too."""
    calls = (
        ToolCall(
            spans.shield(call.id),
            spans.shield(call.name),
            json.dumps(spans.shield(decoded(call.arguments))),
        )
        for call in message.tool_calls
    )
    return Message(
        message.role,
        marked_content(message, spans.shield),
        spans.shield(message.reasoning),
        tuple(calls),
        spans.shield(message.tool_call_id),
        spans.shield(message.name),
    )


def _calls_as_text(message: Message, call_format: ToolCallFormat) -> Message:
    if not message.tool_calls:
        return message
    calls = [(call.name, json.loads(call.arguments)) for call in message.tool_calls]
    content = "\n".join(filter(None, (message.content, call_format.write(calls))))
    return replace(message, content=content, tool_calls=())


def _calls_recounted(messages: Sequence[Message]) -> Iterator[Message]:
    """By the user, since a small model that may not call copies its last turn as its answer."""
    for message in messages:
        if message.content or not message.tool_calls:
            yield replace(message, tool_calls=())
        for call in message.tool_calls:
            arguments = json.dumps(json.loads(call.arguments), ensure_ascii=False)
            yield Message("user", f"The tool {call.name} was called with {arguments}.")


def _results_as_turns(messages: Sequence[Message], tags: tuple[str, str] | None) -> list[Message]:
    """The results of one turn's calls make one user's turn."""
    turns: list[Message] = []
    for are_results, group in groupby(messages, lambda message: message.role == "tool"):
        if not are_results:
            turns += group
        elif tags:
            turns.append(Message("user", "\n".join(_tagged(each.content, *tags) for each in group)))
        else:
            texts = [*map(result_as_text, group), _AFTER_RESULTS]
            turns.append(Message("user", "\n\n".join(texts)))
    return turns


def _tagged(result: str, opening: str, closing: str) -> str:
    """A client that was written for the bare template adds the tags itself."""
    return result if result.startswith(opening) else f"{opening}\n{result}\n{closing}"


def _instructions(
    tools: Sequence[Tool], capabilities: TemplateCapabilities, spans: SpanEncoder
) -> str:
    """What the template's own prompt leaves unsaid."""
    parts = []
    if not capabilities.shows_tools:
        shown = (spans.shield(tool_for_template(tool))["function"] for tool in tools)
        lines = (json.dumps(tool, ensure_ascii=False) for tool in shown)
        parts.append(_TOOLS.format(tools="\n".join(lines)))
    if not (capabilities.shows_tools and capabilities.has_call_format):
        example = capabilities.call_format.write([("tool_name", {"argument_name": "value"})])
        parts.append(_HOW_TO_CALL.format(example=example))
    return "\n\n".join(parts)


def _with_instructions(messages: list[Message], instructions: str) -> list[Message]:
    first, *rest = messages
    if first.role == "system":
        return [replace(first, content=f"{first.content}\n\n{instructions}"), *rest]
    return [Message("system", instructions), *messages]


def _with_note(messages: list[Message], note: str) -> list[Message]:
    """At the end, so that all before it stays cached. A tool's result is not altered."""
    *earlier, last = messages
    if last.role != "user":
        return messages
    return [*earlier, replace(last, content=f"{last.content}\n\n{note}")]

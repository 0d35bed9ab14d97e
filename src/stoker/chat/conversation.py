"""A request's messages and tools, in the form that one template takes.

All that comes from the client is shielded here, before any of a syntax's markers join it.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from stoker.chat.habits import Habits
from stoker.chat.history import decoded, one_call_a_turn, paired, result_as_text
from stoker.chat.spans import SpanEncoder
from stoker.core.requests import ChatRequest, Json, Message, Tool, ToolCall

_INSTRUCTIONS = """\
You have access to the following tools:
<tools>
{tools}
</tools>

To call a tool, reply in this format:
{example}
When you have a tool's result, use it to answer the user."""


def arrange(request: ChatRequest, habits: Habits, spans: SpanEncoder) -> list[Message]:
    syntax = habits.syntax
    shielded = [_shielded(message, spans) for message in request.messages]
    messages = paired(shielded, short_ids=syntax.short_ids)
    if not habits.writes_calls:
        messages = [_calls_as_text(message, habits) for message in messages]
    elif not habits.writes_parallel_calls:
        messages = list(one_call_a_turn(messages))
    if not habits.shows_results:
        messages = _results_as_text(messages)
    if request.tools and not habits.shows_tools and request.tool_choice.mode != "none":
        tools = [spans.shield(tool_for_template(tool))["function"] for tool in request.tools]
        instructions = _INSTRUCTIONS.format(
            tools="\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools),
            example=syntax.write([("tool_name", {"argument_name": "value"})]),
        )
        messages = _with_instructions(messages, instructions)
    return messages


def message_for_template(message: Message, habits: Habits) -> Json:
    fields: Json = {"role": message.role, "content": message.content}
    if message.name:
        fields["name"] = message.name
    if message.role == "tool":
        fields["tool_call_id"] = message.tool_call_id
    if message.reasoning:
        fields["reasoning_content"] = fields["thinking"] = message.reasoning
    if message.tool_calls:
        fields["tool_calls"] = [_call_for_template(call) for call in message.tool_calls]
        fields["content"] = message.content or habits.syntax.empty_content
        if habits.syntax.frames_answers and message.reasoning and message.content:
            # Harmony has one place for what precedes a call.
            fields |= {"thinking": f"{message.reasoning}\n\n{message.content}", "content": ""}
    return fields


def tool_for_template(tool: Tool) -> Json:
    parameters = tool.parameters or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _call_for_template(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": json.loads(call.arguments)}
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
        spans.shield(message.content),
        spans.shield(message.reasoning),
        tuple(calls),
        spans.shield(message.tool_call_id),
        spans.shield(message.name),
    )


def _calls_as_text(message: Message, habits: Habits) -> Message:
    if not message.tool_calls:
        return message
    calls = [(call.name, json.loads(call.arguments)) for call in message.tool_calls]
    content = "\n".join(filter(None, (message.content, habits.syntax.write(calls))))
    return replace(message, content=content, tool_calls=())


def _results_as_text(messages: Sequence[Message]) -> list[Message]:
    """The results of one turn's calls make one user's turn."""
    turns: list[Message] = []
    for previous, message in zip([None, *messages], messages, strict=False):
        if message.role != "tool":
            turns.append(message)
        elif previous and previous.role == "tool":
            turns[-1] = Message("user", f"{turns[-1].content}\n{result_as_text(message).content}")
        else:
            turns.append(result_as_text(message))
    return turns


def _with_instructions(messages: list[Message], instructions: str) -> list[Message]:
    first, *rest = messages
    if first.role == "system":
        return [replace(first, content=f"{first.content}\n\n{instructions}"), *rest]
    return [Message("system", instructions), *messages]

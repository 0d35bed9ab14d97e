"""The `messages` of a chat request."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import AliasChoices, Field, field_validator

from stoker.core.requests import Message, Role, ToolCall
from stoker.dialects.wire import Body, stand_in_for_media

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


class Part(Body):
    type: str = "text"
    text: str | None = Field(None, validation_alias=AliasChoices("text", "refusal"))


class CalledFunction(Body):
    name: str = ""
    arguments: Any = ""

    def to_call(self, call_id: str) -> ToolCall:
        arguments = self.arguments
        return ToolCall(
            call_id, self.name, arguments if isinstance(arguments, str) else json.dumps(arguments)
        )


class PastCall(Body):
    id: str = ""
    type: str = "function"
    index: int | None = None
    function: CalledFunction = CalledFunction()


class MessageBody(Body):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"] = "user"
    content: str | list[Part] = ""
    name: str | None = None
    reasoning_content: str = Field(
        "", validation_alias=AliasChoices("reasoning_content", "reasoning")
    )
    tool_calls: list[PastCall] = []
    function_call: CalledFunction | None = None
    tool_call_id: str | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: Any) -> Any:
        if isinstance(content, int | float):
            return json.dumps(content)
        if isinstance(content, dict):  # One part without its list, or a tool's result as it is.
            return [content] if "type" in content else json.dumps(content, ensure_ascii=False)
        if isinstance(content, list):
            return [{"text": part} if isinstance(part, str) else part for part in content]
        return content


def to_messages(bodies: Sequence[MessageBody], ignored: list[str]) -> tuple[Message, ...]:
    """Adds to `ignored` each part that had to be left out."""
    answered = max((at for at, body in enumerate(bodies) if body.role == "assistant"), default=-1)
    messages = []
    for at, body in enumerate(bodies):
        newest = body.role == "user" and at > answered
        calls = [call.function.to_call(call.id) for call in body.tool_calls]
        if body.function_call:
            calls.append(body.function_call.to_call(""))
        text = _text(body.content, f"messages[{at}].content", ignored, newest=newest)
        messages.append(
            Message(
                _ROLES[body.role],
                text,
                body.reasoning_content,
                tuple(calls),
                body.tool_call_id,
                body.name,
            )
        )
    return tuple(messages)


def _text(content: str | list[Part], param: str, ignored: list[str], *, newest: bool) -> str:
    if isinstance(content, str):
        return content
    texts = []
    for at, part in enumerate(content):
        if part.text is not None or part.type == "text":
            texts.append(part.text or "")
        else:
            texts.append(stand_in_for_media(part.type, f"{param}[{at}]", newest_user_turn=newest))
            ignored.append(f"{param}[{at}]")
    return "\n".join(texts)

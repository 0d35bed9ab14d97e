"""The `messages` of a chat request, which Ollama's API has too."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field, ValidationInfo, field_validator

from stoker.core.requests import Message, Role, ToolCall
from stoker.dialects.content import AS_PARTS, as_parts, as_text, result_parts, stand_in_for_media
from stoker.dialects.custom_tools import custom_arguments
from stoker.dialects.wire import Body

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


Parts = Annotated[list[Part], AS_PARTS]


class CalledFunction(Body):
    name: str = ""
    arguments: Any = ""

    def to_call(self, call_id: str) -> ToolCall:
        return ToolCall(call_id, self.name, as_text(self.arguments))


class CalledCustom(Body):
    name: str = ""
    input: Any = ""

    def to_call(self, call_id: str) -> ToolCall:
        return ToolCall(call_id, self.name, custom_arguments(as_text(self.input)))


class PastCall(Body):
    id: str = ""
    type: str = "function"
    index: int | None = None
    function: CalledFunction = CalledFunction()
    custom: CalledCustom | None = None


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
    def _as_parts(cls, content: Any, about: ValidationInfo) -> Any:
        if isinstance(content, str):
            return content
        is_result = _ROLES.get(about.data.get("role", "")) == "tool"
        return result_parts(content) if is_result else as_parts(content)

    def attachments(self) -> dict[str, str]:
        """The kind of what each field beside `content` holds, in a dialect that has such."""
        return {}


def to_messages(bodies: Sequence[MessageBody], ignored: list[str]) -> tuple[Message, ...]:
    """Adds to `ignored` each part that had to be left out."""
    answered = max((at for at, body in enumerate(bodies) if body.role == "assistant"), default=-1)
    messages = []
    for at, body in enumerate(bodies):
        newest = body.role == "user" and at > answered
        calls = [(call.custom or call.function).to_call(call.id) for call in body.tool_calls]
        if body.function_call:
            calls.append(body.function_call.to_call(""))
        text = text_of(body.content, f"messages[{at}].content", ignored, newest=newest)
        for name, kind in body.attachments().items():
            ignored.append(param := f"messages[{at}].{name}")
            text += "\n" + stand_in_for_media(kind, param, newest_user_turn=newest)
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


def text_of(content: str | list[Part], param: str, ignored: list[str], *, newest: bool) -> str:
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

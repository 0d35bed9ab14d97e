"""The `messages` of a chat request, which Ollama's API has too."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field, ValidationInfo, field_validator

from stoker.core.requests import Message, Role, ToolCall
from stoker.dialects.attachments import ContentPart, listed_images, parts_of
from stoker.dialects.content import AS_PARTS, as_parts, as_text, result_parts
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


Parts = Annotated[list[ContentPart], AS_PARTS]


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
    content: str | list[ContentPart] = ""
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

    def images_beside(self) -> Sequence[Any]:
        """Those in `images`, in a dialect that has that field."""
        return ()


def to_messages(bodies: Sequence[MessageBody], ignored: list[str]) -> tuple[Message, ...]:
    """Adds to `ignored` what had no effect."""
    answered = max((at for at, body in enumerate(bodies) if body.role == "assistant"), default=-1)
    messages = []
    for at, body in enumerate(bodies):
        newest = body.role == "user" and at > answered
        calls = [(call.custom or call.function).to_call(call.id) for call in body.tool_calls]
        if body.function_call:
            calls.append(body.function_call.to_call(""))
        images = listed_images(body.images_beside(), f"messages[{at}].images", newest=newest)
        parts = parts_of(body.content, f"messages[{at}].content", ignored, newest=newest)
        message = Message(
            _ROLES[body.role],
            "",
            body.reasoning_content,
            tuple(calls),
            body.tool_call_id,
            body.name,
        )
        messages.append(message.with_parts((*images, *parts)))
    return tuple(messages)

"""`POST /api/chat`."""

from typing import Annotated, Any

from pydantic import AliasChoices, Field, field_validator

from stoker.core.bounds import MOST_MESSAGES
from stoker.core.requests import ChatRequest, Json, Message
from stoker.dialects.chat_messages import CalledFunction, MessageBody, PastCall, to_messages
from stoker.dialects.chat_tools import ToolsBody
from stoker.dialects.ollama.request import OllamaBody
from stoker.dialects.ollama.response import Content, OllamaResponder


class NumberedFunction(CalledFunction):
    index: int | None = None


class OllamaCall(PastCall):
    function: NumberedFunction = NumberedFunction()


class OllamaMessage(MessageBody):
    name: str | None = Field(None, validation_alias=AliasChoices("tool_name", "name"))
    reasoning_content: str = Field(
        "", validation_alias=AliasChoices("thinking", "reasoning_content")
    )
    tool_calls: list[OllamaCall] = []  # type: ignore[assignment]
    images: list[Any] = []

    @field_validator("role", mode="before")
    @classmethod
    def _lower(cls, role: Any) -> Any:
        return role.lower() if isinstance(role, str) else role

    def images_beside(self) -> list[Any]:
        return self.images


class OllamaChatBody(OllamaBody, ToolsBody):
    messages: Annotated[list[OllamaMessage], Field(max_length=MOST_MESSAGES)] = []
    system: str = ""

    @property
    def generates(self) -> bool:
        return bool(self.messages)

    def to_request(self) -> ChatRequest:
        left_out: list[str] = []
        messages = to_messages(self.messages, left_out)
        if self.system and (system := Message("system", self.system)) not in messages:
            messages = (system, *messages)
        unfinished = messages[-1].role == "assistant" and not messages[-1].tool_calls
        return ChatRequest(
            model=self.model,
            messages=messages,
            options=self.to_options(),
            tools=self.to_tools(),
            tool_choice=self.to_tool_choice(),
            reasoning=self.to_reasoning(),
            ending="continue" if unfinished else "new_turn",
            truncate=self.truncate,
            ignored=(*self.unknown_keys(), *left_out),
        )


class OllamaChatResponder(OllamaResponder):
    def fields(self, content: Content) -> Json:
        more = {"thinking": content.thinking, "tool_calls": content.calls}
        given = {key: value for key, value in more.items() if value}
        return {"message": {"role": "assistant", "content": content.text} | given}

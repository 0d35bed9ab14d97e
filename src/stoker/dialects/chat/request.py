"""A chat request, as a whole."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from stoker.core.bounds import MOST_MESSAGES
from stoker.core.errors import InvalidRequestError
from stoker.core.requests import ChatRequest, Json, Message
from stoker.dialects.attachments import parts_of
from stoker.dialects.chat.reasoning import ChatReasoningBody
from stoker.dialects.chat_messages import MessageBody, Parts, to_messages
from stoker.dialects.chat_tools import ToolsBody
from stoker.dialects.foreign import spellings
from stoker.dialects.openai import MOST_ALTERNATIVES, GenerationBody


class ConversationBody(ToolsBody, ChatReasoningBody):
    """Everything that shapes the prompt."""

    model: str | None = None
    messages: Annotated[list[MessageBody], Field(min_length=1, max_length=MOST_MESSAGES)]
    system: Parts = Field([], validation_alias=spellings("system"))
    documents: Any = Field(None, description="Short for `chat_template_kwargs.documents`.")
    chat_template_kwargs: Json = {}
    add_generation_prompt: bool = True
    continue_final_message: bool = False

    def to_request(self) -> ChatRequest:
        left_out: list[str] = []
        ending: Literal["new_turn", "continue", "closed"] = (
            "new_turn" if self.add_generation_prompt else "closed"
        )
        documents = {"documents": self.documents} if self.documents else {}
        return ChatRequest(
            model=self.model,
            messages=self._messages(left_out),
            tools=self.to_tools(),
            tool_choice=self.to_tool_choice(),
            reasoning=self.to_reasoning(),
            template_arguments=documents | self.chat_template_kwargs,
            ending="continue" if self.continue_final_message else ending,
            ignored=(*self.unknown_keys(), *left_out),
        )

    def _messages(self, left_out: list[str]) -> tuple[Message, ...]:
        messages = to_messages(self.messages, left_out)
        system = Message("system").with_parts(parts_of(self.system, "system", left_out))
        is_new = (system.content or system.parts) and system not in messages
        return (system, *messages) if is_new else messages


class ChatBody(ConversationBody, GenerationBody):
    api = "chat"

    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)] | None = None
    modalities: list[str] = ["text"]
    truncate: Any = Field(False, description="True leaves out the oldest turns that do not fit.")

    def unknown_keys(self) -> Iterator[str]:
        yield from super().unknown_keys()
        if self.truncate and self.truncate is not True:  # To other servers it is a count of tokens.
            yield "truncate"

    @property
    def wants_logprobs(self) -> bool:
        return self.logprobs or bool(self.top_logprobs)

    def to_request(self) -> ChatRequest:
        if self.modalities != ["text"]:
            raise InvalidRequestError(
                'This model writes only text. Set modalities to ["text"].', param="modalities"
            )
        request = super().to_request()
        options = self.options((self.top_logprobs or 0) if self.wants_logprobs else None)
        return replace(request, options=options, truncate=self.truncate is True)

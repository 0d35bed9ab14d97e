"""A chat request, as a whole."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AliasChoices, Field

from stoker.core.bounds import MOST_MESSAGES
from stoker.core.errors import InvalidRequestError
from stoker.core.requests import ChatRequest, Json, Reasoning
from stoker.dialects.chat.messages import MessageBody, to_messages
from stoker.dialects.chat.tools import ToolsBody
from stoker.dialects.openai import MOST_ALTERNATIVES, GenerationBody


class ConversationBody(ToolsBody):
    """Everything that shapes the prompt."""

    model: str | None = None
    messages: Annotated[list[MessageBody], Field(min_length=1, max_length=MOST_MESSAGES)]
    reasoning_effort: str | None = None
    thinking_budget: Annotated[int, Field(ge=0)] | None = Field(
        None, validation_alias=AliasChoices("thinking_budget", "thinking_token_budget")
    )
    chat_template_kwargs: Json = {}
    add_generation_prompt: bool = True
    continue_final_message: bool = False

    def to_request(self) -> ChatRequest:
        left_out: list[str] = []
        ending: Literal["new_turn", "continue", "closed"] = (
            "new_turn" if self.add_generation_prompt else "closed"
        )
        effort = self.reasoning_effort
        return ChatRequest(
            model=self.model,
            messages=to_messages(self.messages, left_out),
            tools=self.to_tools(),
            tool_choice=self.to_tool_choice(),
            reasoning=Reasoning(
                False if effort == "none" else None,
                None if effort == "none" else effort,
                self.thinking_budget,
            ),
            template_arguments=self.chat_template_kwargs,
            ending="continue" if self.continue_final_message else ending,
            ignored=(*self.unknown_keys(), *left_out),
        )


class ChatBody(ConversationBody, GenerationBody):
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)] | None = None
    modalities: list[str] = ["text"]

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
        return replace(request, options=options, ignored=(*request.ignored, *self.overruled()))

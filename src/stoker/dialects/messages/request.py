"""A request to create a message, or to count its tokens."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from stoker.core.bounds import MOST_MESSAGES, MOST_TOOLS
from stoker.core.errors import InvalidRequestError
from stoker.core.requests import ChatRequest, Json, Message, Options, OutputFormat, Reasoning
from stoker.dialects.foreign import spellings
from stoker.dialects.formats import FormatBody, FormatHolder, FormatsBody
from stoker.dialects.messages.blocks import BlockReader, ContentBlocks, TurnBody
from stoker.dialects.messages.tools import MessagesTool, MessagesToolbox, MessagesToolChoice
from stoker.dialects.options import OptionsBody
from stoker.dialects.turns import join_turns
from stoker.dialects.wire import Body

FIELD_NAMES = {
    "response_format": "output_config.format",
    "reasoning": "thinking",
    "reasoning_effort": "output_config.effort",
    "thinking_budget": "thinking.budget_tokens",
}
_THINKING = {"enabled": True, "disabled": False}
"""Any other type, such as `adaptive`, leaves it to the model."""


class Thinking(Body):
    type: str = "adaptive"
    budget_tokens: Annotated[int, Field(ge=0)] | None = None


class OutputConfig(FormatHolder):
    effort: str | None = None


class CountTokensBody(FormatsBody):
    """Everything that shapes the prompt."""

    model: str | None = None
    system: ContentBlocks = Field([], validation_alias=spellings("system"))
    messages: Annotated[list[TurnBody], Field(min_length=1, max_length=MOST_MESSAGES)]
    tools: Annotated[list[MessagesTool], Field(max_length=MOST_TOOLS)] = []
    tool_choice: MessagesToolChoice = MessagesToolChoice()
    thinking: Thinking = Thinking()
    output_config: OutputConfig = OutputConfig()
    output_format: FormatBody = Field(FormatBody(), description="Now `output_config.format`.")
    chat_template_kwargs: Json = {}

    def to_request(self) -> ChatRequest:
        toolbox = MessagesToolbox(self.tools)
        reader = BlockReader(toolbox)
        messages = join_turns([*reader.system(self.system), *reader.turns(self.messages)])
        if messages[-1:] == (Message("assistant"),):
            messages = messages[:-1]
        if not messages:
            raise InvalidRequestError("messages holds no content. Send text.", param="messages")
        choice = toolbox.choose(self.tool_choice)
        last = messages[-1]
        return ChatRequest(
            model=self.model,
            messages=messages,
            options=Options(output_format=self.to_format()),
            tools=toolbox.tools,
            tool_choice=choice,
            reasoning=self._reasoning(),
            template_arguments=self.chat_template_kwargs,
            ending="continue" if last.role == "assistant" and not last.tool_calls else "new_turn",
            ignored=(*self.unknown_keys(), *reader.ignored),
        )

    def formats(self) -> dict[str, OutputFormat | None]:
        """Anthropic's schemas are always strict."""
        own = {
            "output_config.format": self.output_config.format,
            "output_format": self.output_format,
        }
        formats = {name: body.to_format(name) for name, body in own.items()}
        strict = {name: replace(each, strict=True) for name, each in formats.items() if each}
        return {**strict, **super().formats()}

    def _reasoning(self) -> Reasoning:
        enabled = _THINKING.get(self.thinking.type)
        return Reasoning(enabled, self.output_config.effort, self.thinking.budget_tokens)


class MessagesBody(CountTokensBody, OptionsBody):
    api = "messages"

    def to_request(self) -> ChatRequest:
        return replace(super().to_request(), options=self.options())

"""A request to create a message, or to count its tokens."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from stoker.core.bounds import MOST_MESSAGES, MOST_TOOLS
from stoker.core.errors import InvalidRequestError
from stoker.core.requests import ChatRequest, Json, JsonFormat, Message, Options, Reasoning
from stoker.dialects.messages.blocks import BlockReader, Blocks, TurnBody
from stoker.dialects.messages.tools import MessagesTool, MessagesToolChoice, Toolbox
from stoker.dialects.turns import join_turns
from stoker.dialects.wire import Body

FIELD_NAMES = {
    "response_format": "output_config.format",
    "reasoning_effort": "output_config.effort",
    "thinking_budget": "thinking.budget_tokens",
}
_THINKING = {"enabled": True, "disabled": False}
"""Any other type, such as `adaptive`, leaves it to the model."""


class Thinking(Body):
    type: str = "adaptive"
    budget_tokens: Annotated[int, Field(ge=0)] | None = None


class OutputSchema(Body):
    type: Literal["json_schema"] = "json_schema"
    json_schema: Json = Field(alias="schema")


class OutputConfig(Body):
    effort: str | None = None
    format: OutputSchema | None = None


class CountTokensBody(Body):
    """Everything that shapes the prompt."""

    model: str | None = None
    system: Blocks = []
    messages: Annotated[list[TurnBody], Field(min_length=1, max_length=MOST_MESSAGES)]
    tools: Annotated[list[MessagesTool], Field(max_length=MOST_TOOLS)] = []
    tool_choice: MessagesToolChoice = MessagesToolChoice()
    thinking: Thinking = Thinking()
    output_config: OutputConfig = OutputConfig()
    output_format: OutputSchema | None = Field(None, description="Now `output_config.format`.")

    def to_request(self) -> ChatRequest:
        toolbox = Toolbox(self.tools)
        reader = BlockReader(toolbox)
        messages = join_turns([*reader.system(self.system), *reader.turns(self.messages)])
        if messages[-1:] == (Message("assistant"),):
            messages = messages[:-1]
        if not messages:
            raise InvalidRequestError("messages holds no content. Send text.", param="messages")
        choice = toolbox.choose(self.tool_choice)
        last, schema = messages[-1], self.output_config.format or self.output_format
        return ChatRequest(
            model=self.model,
            messages=messages,
            options=Options(output_format=JsonFormat(schema.json_schema, True) if schema else None),
            tools=toolbox.tools,
            tool_choice=choice,
            reasoning=self._reasoning(),
            ending="continue" if last.role == "assistant" and not last.tool_calls else "new_turn",
            ignored=(*self.unknown_keys(), *reader.ignored),
        )

    def _reasoning(self) -> Reasoning:
        enabled = _THINKING.get(self.thinking.type)
        return Reasoning(enabled, self.output_config.effort, self.thinking.budget_tokens)


class MessagesBody(CountTokensBody):
    max_tokens: Annotated[int, Field(ge=-1)] | None = None
    stop_sequences: Annotated[
        list[Annotated[str, Field(max_length=1000)]], Field(max_length=64)
    ] = []
    temperature: Annotated[float, Field(ge=0, le=100)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, description="0 and -1 mean no limit.")] | None = None
    stream: bool = False
    cache_salt: str = ""

    def to_request(self) -> ChatRequest:
        request = super().to_request()
        sampling = self.model_dump(include={"temperature", "top_p", "top_k"}, exclude_none=True)
        if sampling.get("top_k", 1) <= 0:
            sampling["top_k"] = None
        options = replace(
            request.options,
            sampling=sampling,
            max_tokens=self.max_tokens,
            stop=tuple(filter(None, self.stop_sequences)),
            cache_salt=self.cache_salt,
        )
        return replace(request, options=options)

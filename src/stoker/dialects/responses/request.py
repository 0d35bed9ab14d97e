"""A request to create a response."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from stoker.core.bounds import MOST_CHARACTERS, MOST_MESSAGES, MOST_TOOLS, TextTooLargeError
from stoker.core.errors import InvalidRequestError
from stoker.core.requests import ChatRequest, Json, JsonFormat, Message, OutputFormat, Reasoning
from stoker.dialects.foreign import spellings
from stoker.dialects.formats import ANY_OBJECT, FormatHolder
from stoker.dialects.openai import MOST_ALTERNATIVES
from stoker.dialects.options import Budget, OptionsBody, TokenLimit
from stoker.dialects.responses.items import (
    ItemBody,
    ItemReader,
    added_tools,
    as_stored,
    restored,
    to_messages,
)
from stoker.dialects.responses.tools import (
    Mode,
    ResponsesTool,
    ResponsesToolbox,
    ToolChoiceBody,
    echo_tools,
)
from stoker.dialects.wire import Body, encode_json

FIELD_NAMES = {
    "messages": "input",
    "response_format": "text.format",
    "reasoning_effort": "reasoning.effort",
}
_MOST_REFERENCES = 2048
_LOGPROBS = "message.output_text.logprobs"


class ReasoningBody(Body):
    effort: str | None = None

    def to_reasoning(self, budget: int | None) -> Reasoning:
        if self.effort == "none":
            return Reasoning(enabled=False, budget=budget)
        return Reasoning(effort=self.effort, budget=budget)


@dataclass(frozen=True, slots=True)
class Turn:
    """A request, joined to what came before it."""

    request: ChatRequest
    items: list[Json]
    """All that the model reads but the instructions, which a later request does not inherit."""
    toolbox: ResponsesToolbox
    settings: Json
    """What a response repeats of its request."""


class ResponsesBody(OptionsBody):
    api = "responses"

    input: Annotated[list[ItemBody], Field(max_length=MOST_MESSAGES)] | str = []
    instructions: str | None = Field(None, validation_alias=spellings("instructions"))
    previous_response_id: str | None = None
    tools: Annotated[list[ResponsesTool], Field(max_length=MOST_TOOLS)] = []
    tool_choice: Mode | ToolChoiceBody = "auto"
    parallel_tool_calls: bool = True
    text: FormatHolder = FormatHolder()
    reasoning: ReasoningBody = ReasoningBody()
    thinking_budget: Budget | None = Field(None, validation_alias=spellings("thinking_budget"))
    chat_template_kwargs: Json = {}
    max_tokens: TokenLimit | None = Field(None, validation_alias=spellings("max_output_tokens"))
    top_logprobs: Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)] = 0
    include: list[str] = []
    truncation: Literal["auto", "disabled"] = "disabled"
    metadata: dict[str, str] = {}
    store: bool = True
    background: bool = False

    @field_validator("input", mode="before")
    @classmethod
    def _as_items(cls, value: Any) -> Any:
        if isinstance(value, list):
            return [{"content": item} if isinstance(item, str) else item for item in value]
        return [value] if isinstance(value, dict) else value

    @property
    def references(self) -> list[str]:
        """The ids of the stored items that the input names in place of repeating them."""
        ids = [item.id for item in self._items() if item.kind == "item_reference"]
        _check_count(len(ids), _MOST_REFERENCES, "item references", "input")
        return ids

    def check_background(self) -> None:
        if self.background and not self.store:
            raise InvalidRequestError(
                "A background response must be stored, to be fetched. Leave out `store: false`.",
                param="background",
            )
        if self.background and self.stream:
            raise InvalidRequestError(
                "A background response cannot be streamed. Leave out `stream` and poll for it, or "
                "leave out `background`.",
                param="background",
            )

    def to_turn(self, history: Sequence[Json], referenced: Mapping[str, Json]) -> Turn:
        # A few bytes of reference can stand for a long item, many times over.
        sizes = {
            name: len(encode_json(item.get("content", item))) for name, item in referenced.items()
        }
        if sum(sizes.get(name, 0) for name in self.references) > 8 * MOST_CHARACTERS:
            raise TextTooLargeError("input")
        reader = ItemReader(referenced)
        items = [*restored(history), *reader.read(self._items())]
        toolbox = ResponsesToolbox([*self.tools, *added_tools(items)])
        _check_count(len(items), MOST_MESSAGES, "items, earlier responses' included", "input")
        _check_count(len(toolbox.tools), MOST_TOOLS, "tools, those in namespaces included", "tools")
        request = ChatRequest(
            model=self.model,
            messages=self._messages(items),
            options=self.options(self._logprobs()),
            tools=toolbox.tools,
            tool_choice=toolbox.choice(self.tool_choice, parallel=self.parallel_tool_calls),
            reasoning=self.reasoning.to_reasoning(self.thinking_budget),
            template_arguments=self.chat_template_kwargs,
            ignored=(*self.unknown_keys(), *self._idle_hints(), *reader.ignored),
        )
        stored = [*map(as_stored, items)]
        return Turn(request, stored, toolbox, self._settings(request.options.output_format))

    def formats(self) -> dict[str, OutputFormat | None]:
        return {"text.format": self.text.format.to_format("text.format"), **super().formats()}

    def _items(self) -> list[ItemBody]:
        if isinstance(self.input, str):
            return [ItemBody.parse({"content": self.input})]
        return self.input

    def _messages(self, items: list[Json]) -> tuple[Message, ...]:
        system = (Message("system", self.instructions),) if self.instructions else ()
        if messages := system + to_messages(items):
            return messages
        raise InvalidRequestError("input holds no message. Send text or items.", param="input")

    def _logprobs(self) -> int | None:
        return self.top_logprobs if self.top_logprobs or _LOGPROBS in self.include else None

    def _idle_hints(self) -> Iterator[str]:
        yield from (f"include.{name}" for name in self.include if name != _LOGPROBS)
        if self.truncation == "auto":
            yield "truncation"

    def _settings(self, output: OutputFormat | None) -> Json:
        choice = self.tool_choice
        return {
            "instructions": self.instructions,
            "previous_response_id": self.previous_response_id,
            "tools": echo_tools(self.tools),
            "tool_choice": choice if isinstance(choice, str) else choice.echo(),
            "parallel_tool_calls": self.parallel_tool_calls,
            "text": {"format": self._echo_format(output)},
            "reasoning": {"effort": self.reasoning.effort, "summary": None},
            "max_output_tokens": self.max_tokens,
            "top_logprobs": self.top_logprobs,
            "truncation": "disabled",
            "metadata": self.metadata,
            "store": self.store,
            "background": self.background,
            "service_tier": "default",
            # Hints, which have no effect.
            "max_tool_calls": None,
            "prompt_cache_key": None,
            "safety_identifier": None,
        }

    def _echo_format(self, output: OutputFormat | None) -> Json:
        """This API has no word for a regex or a grammar, whose reply is text."""
        if not isinstance(output, JsonFormat):
            return {"type": "text"}
        if output == ANY_OBJECT and self.text.format.type != "json_schema":
            return {"type": "json_object"}
        return {
            "type": "json_schema",
            "name": self.text.format.name or "response",
            "description": "",
            "schema": output.schema,
            "strict": output.strict,
        }


def _check_count(count: int, most: int, what: str, param: str) -> None:
    if count > most:
        raise InvalidRequestError(
            f"The request has {count} {what}. Send at most {most}.", param=param
        )

"""A request to create a response."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from stoker.core.bounds import MOST_CHARACTERS, MOST_MESSAGES, MOST_TOOLS, TextTooLargeError
from stoker.core.errors import InvalidRequestError
from stoker.core.requests import ChatRequest, Json, JsonFormat, Message, Options, Reasoning
from stoker.dialects.openai import MOST_ALTERNATIVES, SamplingBody, TokenLimit
from stoker.dialects.responses.items import ItemBody, ItemReader, added_tools, to_messages
from stoker.dialects.responses.tools import Mode, ResponsesTool, Toolbox, ToolChoiceBody, echo_tools
from stoker.dialects.wire import Body, encode_json

FIELD_NAMES = {
    "messages": "input",
    "response_format": "text.format",
    "reasoning_effort": "reasoning.effort",
}
_MOST_REFERENCES = 2048
_LOGPROBS = "message.output_text.logprobs"
_UNSUPPORTED = {
    "background": "Background mode is not supported. Stream the response instead.",
    "conversation": "conversation is not supported. Use previous_response_id instead.",
    "prompt": "A stored prompt is not supported. Send instructions and input instead.",
}


class TextFormat(Body):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = "response"
    json_schema: Json | None = Field(default=None, alias="schema")
    strict: bool = False

    def to_format(self) -> JsonFormat | None:
        if self.type != "json_schema":
            return JsonFormat({"type": "object"}) if self.type == "json_object" else None
        if self.json_schema is None:
            raise InvalidRequestError(
                'text.format of type json_schema needs a "schema" beside its type.',
                param="text.format.schema",
            )
        return JsonFormat(self.json_schema, self.strict)

    def echo(self) -> Json:
        details = {"name": self.name, "schema": self.json_schema, "strict": self.strict}
        return {"type": self.type} | (details if self.type == "json_schema" else {})


class TextBody(Body):
    format: TextFormat = TextFormat()


class ReasoningBody(Body):
    effort: str | None = None

    def to_reasoning(self) -> Reasoning:
        return Reasoning(enabled=False) if self.effort == "none" else Reasoning(effort=self.effort)


@dataclass(frozen=True, slots=True)
class Turn:
    """A request, joined to what came before it."""

    request: ChatRequest
    items: list[Json]
    """All that the model reads but the instructions, which a later request does not inherit."""
    toolbox: Toolbox
    settings: Json
    """What a response repeats of its request."""


class ResponsesBody(SamplingBody):
    model: str | None = None
    input: Annotated[list[ItemBody], Field(max_length=MOST_MESSAGES)] | str = []
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: Annotated[list[ResponsesTool], Field(max_length=MOST_TOOLS)] = []
    tool_choice: Mode | ToolChoiceBody = "auto"
    parallel_tool_calls: bool = True
    text: TextBody = TextBody()
    reasoning: ReasoningBody = ReasoningBody()
    max_output_tokens: TokenLimit | None = None
    top_logprobs: Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)] = 0
    include: list[str] = []
    truncation: Literal["auto", "disabled"] = "disabled"
    metadata: dict[str, str] = {}
    stream: bool = False
    store: bool = True
    cache_salt: str = ""
    background: bool = False
    conversation: Any = None
    prompt: Any = None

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

    def to_turn(self, history: Sequence[Json], referenced: Mapping[str, Json]) -> Turn:
        for name, refusal in _UNSUPPORTED.items():
            if getattr(self, name):
                raise InvalidRequestError(refusal, param=name)
        # A few bytes of reference can stand for a long item, many times over.
        sizes = {
            name: len(encode_json(item.get("content", item))) for name, item in referenced.items()
        }
        if sum(sizes.get(name, 0) for name in self.references) > 8 * MOST_CHARACTERS:
            raise TextTooLargeError("input")
        reader = ItemReader(referenced)
        items = [*history, *reader.read(self._items())]
        toolbox = Toolbox([*self.tools, *added_tools(items)])
        _check_count(len(items), MOST_MESSAGES, "items, earlier responses' included", "input")
        _check_count(len(toolbox.tools), MOST_TOOLS, "tools, those in namespaces included", "tools")
        request = ChatRequest(
            model=self.model,
            messages=self._messages(items),
            options=self._options(),
            tools=toolbox.tools,
            tool_choice=toolbox.choice(self.tool_choice, parallel=self.parallel_tool_calls),
            reasoning=self.reasoning.to_reasoning(),
            ignored=(*self.unknown_keys(), *self._idle_hints(), *reader.ignored),
        )
        return Turn(request, items, toolbox, self._settings())

    def _items(self) -> list[ItemBody]:
        if isinstance(self.input, str):
            return [ItemBody.parse({"content": self.input})]
        return self.input

    def _messages(self, items: list[Json]) -> tuple[Message, ...]:
        system = (Message("system", self.instructions),) if self.instructions else ()
        if messages := system + to_messages(items):
            return messages
        raise InvalidRequestError("input holds no message. Send text or items.", param="input")

    def _options(self) -> Options:
        wants_logprobs = self.top_logprobs or _LOGPROBS in self.include
        return Options(
            sampling=self.sampling(),
            max_tokens=self.max_output_tokens,
            logprobs=self.top_logprobs if wants_logprobs else None,
            output_format=self.text.format.to_format(),
            cache_salt=self.cache_salt,
        )

    def _idle_hints(self) -> Iterator[str]:
        yield from (f"include.{name}" for name in self.include if name != _LOGPROBS)
        if self.truncation == "auto":
            yield "truncation"

    def _settings(self) -> Json:
        choice = self.tool_choice
        return {
            "instructions": self.instructions,
            "previous_response_id": self.previous_response_id,
            "tools": echo_tools(self.tools),
            "tool_choice": choice if isinstance(choice, str) else choice.echo(),
            "parallel_tool_calls": self.parallel_tool_calls,
            "text": {"format": self.text.format.echo()},
            "reasoning": {"effort": self.reasoning.effort, "summary": None},
            "max_output_tokens": self.max_output_tokens,
            "temperature": self.temperature,
            "top_p": self.top_p,
            "top_logprobs": self.top_logprobs,
            "truncation": "disabled",
            "metadata": self.metadata,
            "store": self.store,
            "background": False,
        }


def _check_count(count: int, most: int, what: str, param: str) -> None:
    if count > most:
        raise InvalidRequestError(
            f"The request has {count} {what}. Send at most {most}.", param=param
        )

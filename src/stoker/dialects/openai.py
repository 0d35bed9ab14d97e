"""What OpenAI's routes share: sampling fields, output formats, usage and the error envelope."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field
from pydantic import Json as JsonText

from stoker.core.errors import InvalidRequestError, StokerError
from stoker.core.events import Choice, Event, Failed, Finished, Reply, Started, Timings, Usage
from stoker.core.requests import (
    ChoiceFormat,
    GrammarFormat,
    Json,
    JsonFormat,
    Options,
    OutputFormat,
    RegexFormat,
)
from stoker.core.sampling import Sampling
from stoker.dialects.wire import COMMENT, Body, new_id, sse

MOST_CHOICES = 128
MOST_ALTERNATIVES = 20
_ANY_OBJECT = JsonFormat({"type": "object"})
_DONE = b"data: [DONE]\n\n"

Penalty = Annotated[float, Field(ge=-2, le=2)]
Share = Annotated[float, Field(ge=0, le=1)]
TokenLimit = Annotated[int, Field(ge=-1)]
StopString = Annotated[str, Field(max_length=1000)]


class SamplingBody(Body):
    temperature: Annotated[float, Field(ge=0, le=100)] | None = None
    top_p: Share | None = None
    top_k: Annotated[int, Field(ge=-1, description="0 and -1 mean no limit.")] | None = None
    min_p: Share | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] | None = Field(
        None, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] | None = None
    seed: int | None = None

    def sampling(self) -> Json:
        chosen = {
            each.name: getattr(self, each.name)
            for each in fields(Sampling)
            if each.name in self.model_fields_set
        }
        if chosen.get("top_k", 1) <= 0:
            chosen["top_k"] = None
        return chosen


class SchemaBody(Body):
    name: str | None = None
    description: str | None = None
    json_schema: Json = Field({}, alias="schema")
    strict: bool = False


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: SchemaBody | None = None

    def to_format(self) -> OutputFormat | None:
        if self.type != "json_schema":
            return _ANY_OBJECT if self.type == "json_object" else None
        if self.json_schema is None:
            raise InvalidRequestError(
                'response_format of type json_schema needs "json_schema": {"schema": {...}}.',
                param="response_format.json_schema",
            )
        return JsonFormat(self.json_schema.json_schema, self.json_schema.strict)


class StructuredOutputs(Body):
    """vLLM's extension. Exactly one of its fields is set."""

    json_schema: Json | JsonText[Json] | None = Field(None, alias="json")
    json_object: bool = False
    regex: str | None = None
    choice: Annotated[list[str], Field(min_length=1)] | None = None
    grammar: str | None = None

    def to_format(self) -> OutputFormat:
        formats: list[OutputFormat | None] = [
            None if self.json_schema is None else JsonFormat(self.json_schema),
            _ANY_OBJECT if self.json_object else None,
            None if self.regex is None else RegexFormat(self.regex),
            None if self.choice is None else ChoiceFormat(tuple(self.choice)),
            None if self.grammar is None else GrammarFormat(self.grammar),
        ]
        chosen = [each for each in formats if each]
        if len(chosen) != 1:
            raise InvalidRequestError(
                "structured_outputs takes one of json, json_object, regex, choice and grammar.",
                param="structured_outputs",
            )
        return chosen[0]


class StreamOptions(Body):
    include_usage: bool = False


class GenerationBody(SamplingBody):
    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    stop: Annotated[list[StopString], Field(max_length=64)] | StopString = []
    ignore_eos: bool = False
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None
    cache_salt: str = ""

    def options(self, logprobs: int | None) -> Options:
        limit = (
            self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens
        )
        return Options(
            sampling=self.sampling(),
            max_tokens=limit,
            stop=tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop)),
            n=self.n,
            ignore_eos=self.ignore_eos,
            logprobs=logprobs,
            output_format=self._output_format(),
            cache_salt=self.cache_salt,
        )

    def overruled(self) -> tuple[str, ...]:
        limits = {self.max_tokens, self.max_completion_tokens} - {None}
        names = ["max_tokens"] if len(limits) > 1 else []
        schema = self.response_format and self.response_format.json_schema
        if schema and schema.description:  # The model is held to the schema, and never shown it.
            names.append("response_format.json_schema.description")
        return tuple(names)

    def _output_format(self) -> OutputFormat | None:
        standard = self.response_format.to_format() if self.response_format else None
        if standard and self.structured_outputs:
            raise InvalidRequestError(
                "Set response_format or structured_outputs, not both.", param="structured_outputs"
            )
        return self.structured_outputs.to_format() if self.structured_outputs else standard


class ChoicesResponder(ABC):
    """The frame around `choices`, which is the same for chat and for completions."""

    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, body: GenerationBody) -> None:
        self._include_usage = body.stream_options.include_usage
        self._head: Json = {"id": new_id(self.id_prefix), "created": int(time.time())}

    @abstractmethod
    def whole_choice(self, index: int, choice: Choice) -> Json: ...

    @abstractmethod
    def chunk_choices(self, event: Event) -> Iterator[Json]: ...

    def whole(self, reply: Reply) -> Json:
        choices = [self.whole_choice(index, choice) for index, choice in enumerate(reply.choices)]
        body = {**self._head, "object": self.whole_object, "model": reply.model, "choices": choices}
        return body | _totals(reply.usage, reply.timings)

    def stream(self, event: Event) -> Iterator[bytes]:
        if isinstance(event, Started):
            self._head |= {"object": self.chunk_object, "model": event.model}
        for choice in self.chunk_choices(event):
            yield sse({**self._head, "choices": [choice]})
        match event:
            case Finished(usage, timings):
                if self._include_usage:
                    yield sse({**self._head, "choices": [], **_totals(usage, timings)})
                yield _DONE
            case Failed(error):
                yield sse(error_body(error))
                yield _DONE

    def keep_alive(self) -> bytes:
        return COMMENT


def error_body(error: StokerError) -> Json:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    kind = "rate_limit_error" if error.status == 429 else kind
    return {
        "error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}
    }


def timings_body(timings: Timings) -> Json:
    values: dict[str, Any] = asdict(timings)
    del values["diverged_at"]
    return {name: round(value, 4) for name, value in values.items()}


def token_text(token: bytes) -> str:
    """OpenAI's spelling for a token that is only part of a character."""
    try:
        return token.decode()
    except UnicodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in token)


def _totals(usage: Usage, timings: Timings) -> Json:
    return {
        "usage": {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        },
        "timings": timings_body(timings),
    }

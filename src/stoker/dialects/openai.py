"""What chat and completions share: choices, usage and the error envelope."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Annotated, Any

from pydantic import Field

from stoker.core.errors import StokerError
from stoker.core.events import Choice, Event, Failed, Finished, Reply, Started, Timings, Usage
from stoker.core.requests import Json, Options
from stoker.dialects.foreign import spellings
from stoker.dialects.options import OptionsBody, TokenLimit
from stoker.dialects.wire import COMMENT, Body, new_id, sse

MOST_CHOICES = 128
MOST_ALTERNATIVES = 20
_DONE = b"data: [DONE]\n\n"


class StreamOptions(Body):
    include_usage: bool = False


class GenerationBody(OptionsBody):
    stream_options: StreamOptions = StreamOptions()
    max_completion_tokens: TokenLimit | None = None
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = Field(1, validation_alias=spellings("n"))

    def options(self, logprobs: int | None = None) -> Options:
        limit = (
            self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens
        )
        return replace(super().options(logprobs), max_tokens=limit, n=self.n)

    def unknown_keys(self) -> Iterator[str]:
        yield from super().unknown_keys()
        if self.max_completion_tokens not in (None, self.max_tokens):
            yield "max_tokens"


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

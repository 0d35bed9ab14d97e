"""llama-server's `POST /infill`, which editors' plug-ins ask for code at the cursor."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Annotated, Any

from pydantic import Field

from stoker.core.events import ChoiceFinished, Delta, Event, Failed, Finished, Reply, Started, fold
from stoker.core.requests import CompletionRequest, Json, LineLimits, Snippet
from stoker.dialects.openai import error_body
from stoker.dialects.options import OptionsBody
from stoker.dialects.wire import COMMENT, Body, sse

_MOST_SNIPPETS = 1024
_MOST_RESPONSE_FIELDS = 64


class Extra(Body):
    text: str
    filename: str = "tmp"


class InfillBody(OptionsBody):
    api = "infill"

    input_prefix: str
    input_suffix: str
    input_extra: list[Extra] = Field([], max_length=_MOST_SNIPPETS)
    prompt: str = Field("", description="Goes on from input_prefix: the line up to the cursor.")
    n_indent: Annotated[int, Field(ge=0)] = 0
    t_max_predict_ms: Annotated[float, Field(ge=-1, description="0 and -1 mean no limit.")] = 0
    response_fields: Annotated[tuple[str, ...], Field(max_length=_MOST_RESPONSE_FIELDS)] = ()

    def to_request(self) -> CompletionRequest:
        seconds = self.t_max_predict_ms / 1000 if self.t_max_predict_ms > 0 else None
        return CompletionRequest(
            self.model or None,  # llama.vim sends an empty one.
            (self.input_prefix + self.prompt,),
            self.options(),
            suffix=self.input_suffix,
            snippets=tuple(Snippet(each.filename, each.text) for each in self.input_extra),
            line_limits=LineLimits(self.n_indent, seconds),
            default_max_tokens=None,
            ignored=tuple(self.unknown_keys()),
        )


class InfillResponder:
    def __init__(self, body: InfillBody) -> None:
        self._paths = body.response_fields
        self._events: list[Event] = []
        self._has_new_line = False

    def whole(self, reply: Reply) -> Json:
        text = reply.choices[0].joined("text")
        return self._last(reply, text, has_new_line="\n" in text)

    def stream(self, event: Event) -> Iterator[bytes]:
        match event:
            case Started() | ChoiceFinished():
                self._events.append(event)
            case Delta(index, text):
                self._has_new_line |= "\n" in text
                yield sse({"index": index, "content": text, "stop": False})
            case Finished():
                reply = fold([*self._events, event])
                yield sse(self._last(reply, "", has_new_line=self._has_new_line))
            case Failed(error):
                yield sse(error_body(error))

    def keep_alive(self) -> bytes:
        return COMMENT

    def _last(self, reply: Reply, content: str, *, has_new_line: bool) -> Json:
        choice, usage = reply.choices[0], reply.usage
        ending = "eos" if choice.stop_string is None else "word"
        sampling = reply.started.sampling
        settings = {each.name: getattr(sampling, each.name) for each in fields(sampling)}
        settings["repeat_penalty"] = settings.pop("repetition_penalty")
        del settings["logit_bias"]
        body = {
            "index": 0,
            "content": content,
            "stop": True,
            "model": reply.model,
            "tokens_predicted": usage.completion_tokens,
            "tokens_evaluated": usage.prompt_tokens,
            "generation_settings": settings,
            "has_new_line": has_new_line,
            "stop_type": "limit" if choice.reason == "length" else ending,
            "stopping_word": choice.stop_string or "",
            # What the cache holds afterwards. The last token is never computed.
            "tokens_cached": usage.prompt_tokens + max(usage.completion_tokens - 1, 0),
            "timings": _timings(reply),
        }
        if not self._paths:
            return body
        return {path: value for path in self._paths if (value := _at(body, path)) is not None}


def _timings(reply: Reply) -> Json:
    usage, timings = reply.usage, reply.timings
    return {
        "cache_n": usage.cached_tokens,
        **_rates("prompt", usage.prompt_tokens - usage.cached_tokens, timings.prompt_seconds),
        **_rates("predicted", usage.completion_tokens, timings.generation_seconds),
    }


def _rates(phase: str, tokens: int, seconds: float) -> Json:
    return {
        f"{phase}_n": tokens,
        f"{phase}_ms": round(1000 * seconds, 3),
        f"{phase}_per_token_ms": round(1000 * seconds / tokens, 3) if tokens else 0.0,
        f"{phase}_per_second": round(tokens / seconds, 3) if seconds else 0.0,
    }


def _at(value: Any, path: str) -> Any:
    for key in path.split("/"):
        value = value.get(key) if isinstance(value, dict) else None
    return value

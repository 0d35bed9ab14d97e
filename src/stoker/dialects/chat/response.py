"""A chat reply, whole or in chunks."""

from collections import Counter
from collections.abc import Iterator, Sequence

from stoker.core.events import (
    Block,
    BlockOpened,
    Choice,
    ChoiceFinished,
    Delta,
    Event,
    FinishReason,
    Started,
    TokenLogprob,
)
from stoker.core.requests import Json
from stoker.dialects.chat.request import ChatBody
from stoker.dialects.custom_tools import InputDecoder, custom_input
from stoker.dialects.openai import ChoicesResponder, token_text


class ChatResponder(ChoicesResponder):
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, body: ChatBody) -> None:
        super().__init__(body)
        self._body = body
        self._custom = body.custom_names
        self._open: dict[int, Block] = {}
        self._decoders: dict[int, InputDecoder] = {}
        self._calls: Counter[int] = Counter()

    def whole_choice(self, index: int, choice: Choice) -> Json:
        calls = [
            self._call(block, text) for block, text in choice.blocks if block.kind == "tool_call"
        ]
        content = choice.joined("text")
        message: Json = {
            "role": "assistant",
            "content": content or (None if calls else ""),
            "refusal": None,
        }
        if reasoning := choice.joined("reasoning"):
            message["reasoning_content"] = reasoning
        if calls:
            message |= self._as_field(calls)
        logprobs = _logprobs(choice.logprobs) if self._body.wants_logprobs else None
        return {
            "index": index,
            "message": message,
            "logprobs": logprobs,
            "finish_reason": self._reason(choice.reason),
        }

    def chunk_choices(self, event: Event) -> Iterator[Json]:
        match event:
            case Started():
                yield from (
                    _chunk(index, {"role": "assistant", "content": ""})
                    for index in range(self._body.n)
                )
            case BlockOpened(index, block):
                self._open[index] = block
                if block.kind == "tool_call":
                    self._calls[index] += 1
                    self._decoders[index] = InputDecoder()
                    yield _chunk(index, self._call_delta(index, self._call(block, "")))
            case Delta(index, text, logprobs):
                yield _chunk(index, self._delta(index, text)) | {
                    "logprobs": _logprobs(logprobs) if logprobs else None
                }
            case ChoiceFinished(index, reason):
                yield _chunk(index, {}) | {"finish_reason": self._reason(reason)}

    def _delta(self, index: int, text: str) -> Json:
        match self._open[index].kind:
            case "text":
                return {"content": text}
            case "reasoning":
                return {"reasoning_content": text}
            case "tool_call" if self._open[index].name in self._custom:
                news = self._decoders[index].feed(text)
                return self._call_delta(index, {"custom": {"input": news}})
            case "tool_call":
                return self._call_delta(index, {"function": {"arguments": text}})

    def _call(self, block: Block, arguments: str) -> Json:
        if block.name in self._custom:
            kind, content = "custom", {"input": custom_input(arguments)}
        else:
            kind, content = "function", {"arguments": arguments}
        return {"id": block.call_id, "type": kind, kind: {"name": block.name, **content}}

    def _call_delta(self, index: int, call: Json) -> Json:
        return self._as_field([{"index": self._calls[index] - 1, **call}])

    def _as_field(self, calls: list[Json]) -> Json:
        return (
            {"function_call": calls[0]["function"]}
            if self._body.speaks_functions
            else {"tool_calls": calls}
        )

    def _reason(self, reason: FinishReason) -> str:
        return "function_call" if reason == "tool_calls" and self._body.speaks_functions else reason


def _chunk(index: int, delta: Json) -> Json:
    return {"index": index, "delta": delta, "logprobs": None, "finish_reason": None}


def _logprobs(logprobs: Sequence[TokenLogprob]) -> Json:
    content = [
        _entry(each.token, each.logprob)
        | {"top_logprobs": [_entry(*other) for other in each.alternatives]}
        for each in logprobs
    ]
    return {"content": content, "refusal": None}


def _entry(token: bytes, logprob: float | None) -> Json:
    return {"token": token_text(token), "logprob": logprob, "bytes": list(token)}

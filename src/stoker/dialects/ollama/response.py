"""What the replies of `/api/chat` and `/api/generate` have in common."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from stoker.core.events import (
    Block,
    BlockClosed,
    BlockOpened,
    ChoiceFinished,
    Delta,
    Event,
    Failed,
    Finished,
    FinishReason,
    Reply,
    Started,
    TokenLogprob,
)
from stoker.core.requests import Json
from stoker.dialects.ollama.wire import answering_name, error_body, line, nanoseconds, timestamp


@dataclass(frozen=True, slots=True)
class Content:
    """Of one line, or of a whole reply."""

    text: str = ""
    thinking: str = ""
    calls: list[Json] = field(default_factory=list)


class OllamaResponder(ABC):
    def __init__(self, model: str | None) -> None:
        self._asked = model
        self._began = time.time()
        self._started = Started("", 0)
        self._reason: FinishReason = "stop"
        self._block = Block("text")
        self._texts: list[str] = []
        self._arguments: list[str] = []
        self._calls = 0

    @abstractmethod
    def fields(self, content: Content) -> Json: ...

    def closing_fields(self, started: Started, answer: str) -> Json:
        return {}

    def without_generating(self, model: str, reason: str) -> Json:
        """The reply to a request that only loads or unloads."""
        return self._frame(model, Content(), done=True) | {"done_reason": reason}

    def whole(self, reply: Reply) -> Json:
        [choice] = reply.choices
        called = [(block, text) for block, text in choice.blocks if block.kind == "tool_call"]
        calls = [call for at, each in enumerate(called) for call in _call(at, *each)]
        content = Content(choice.joined("text"), choice.joined("reasoning"), calls)
        return (
            self._frame(reply.model, content, choice.logprobs, done=True)
            | self._totals(reply.started, choice.reason, reply.finished)
            | self.closing_fields(reply.started, content.text)
        )

    def stream(self, event: Event) -> Iterator[bytes]:
        match event:
            case Started():
                self._started = event
            case BlockOpened(_, block):
                self._block, self._arguments = block, []
            case Delta(_, text, logprobs):
                yield from self._delta(text, logprobs)
            case BlockClosed() if self._block.kind == "tool_call":
                if calls := _call(self._calls, self._block, "".join(self._arguments)):
                    yield self._line(Content(calls=calls))
                self._calls += 1
            case ChoiceFinished(_, reason):
                self._reason = reason
            case Finished():
                frame = self._frame(self._started.model, Content(), done=True)
                totals = self._totals(self._started, self._reason, event)
                yield line(
                    frame | totals | self.closing_fields(self._started, "".join(self._texts))
                )
            case Failed(error):
                yield line(error_body(error))

    def keep_alive(self) -> bytes:
        """Clients parse every line, so it cannot be blank."""
        return self._line(Content())

    def _delta(self, text: str, logprobs: Sequence[TokenLogprob]) -> Iterator[bytes]:
        match self._block.kind:
            case "text":
                self._texts.append(text)
                yield self._line(Content(text), logprobs)
            case "reasoning":
                yield self._line(Content(thinking=text), logprobs)
            case "tool_call":  # A call is sent whole.
                self._arguments.append(text)
                if logprobs:
                    yield self._line(Content(), logprobs)

    def _line(self, content: Content, logprobs: Sequence[TokenLogprob] = ()) -> bytes:
        return line(self._frame(self._started.model, content, logprobs, done=False))

    def _frame(
        self, model: str, content: Content, logprobs: Sequence[TokenLogprob] = (), *, done: bool
    ) -> Json:
        head = {"model": answering_name(self._asked, model), "created_at": timestamp(time.time())}
        scores = {"logprobs": [_scored(each) for each in logprobs]} if logprobs else {}
        return head | self.fields(content) | {"done": done} | scores

    def _totals(self, started: Started, reason: FinishReason, finished: Finished) -> Json:
        return {
            "done_reason": "length" if reason == "length" else "stop",
            "total_duration": nanoseconds(finished.at - self._began),
            "load_duration": nanoseconds(started.load_seconds),
            "prompt_eval_count": finished.usage.prompt_tokens,
            "prompt_eval_duration": nanoseconds(finished.timings.prompt_seconds),
            "eval_count": finished.usage.completion_tokens,
            "eval_duration": nanoseconds(finished.timings.generation_seconds),
        }


def _call(index: int, block: Block, arguments: str) -> list[Json]:
    """Empty for one that the token limit cut short, as arguments travel as an object."""
    with suppress(ValueError):
        function = {"index": index, "name": block.name, "arguments": json.loads(arguments)}
        return [{"id": block.call_id, "function": function}]
    return []


def _scored(each: TokenLogprob) -> Json:
    alternatives = [_token(*other) for other in each.alternatives]
    return _token(each.token, each.logprob) | (
        {"top_logprobs": alternatives} if alternatives else {}
    )


def _token(token: bytes, logprob: float | None) -> Json:
    return {"token": token.decode(errors="replace"), "logprob": logprob, "bytes": list(token)}

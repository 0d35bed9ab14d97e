"""A response, whole or as numbered events."""

import itertools
import time
from collections.abc import Iterable, Iterator

from stoker.core.events import (
    Block,
    BlockOpened,
    ChoiceFinished,
    Delta,
    Event,
    Failed,
    Finished,
    FinishReason,
    Reply,
    Started,
    Usage,
)
from stoker.core.requests import Json
from stoker.core.sampling import Sampling
from stoker.dialects.responses.errors import failure
from stoker.dialects.responses.output import RESPONSE_PREFIX, Notice, OutputItem, output_item
from stoker.dialects.responses.request import Turn
from stoker.dialects.wire import new_id, sse

_SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty")


class ResponsesResponder:
    def __init__(self, turn: Turn, response_id: str = "", created_at: int = 0) -> None:
        """The id and the time are given for a response that was queued earlier."""
        self._turn = turn
        self._id = response_id or new_id(RESPONSE_PREFIX)
        self._created_at = created_at or int(time.time())
        self._started = Started("", 0)
        self._numbers = itertools.count()
        self._done: list[Json] = []
        self._open: OutputItem | None = None
        self._reason: FinishReason = "stop"

    def queued(self, model: str) -> Json:
        """The model's own sampling defaults are not known yet."""
        started = Started(model, 0, Sampling(**self._turn.request.options.sampling))
        return self._response(started, "queued", [], Usage(0, 0))

    def whole(self, reply: Reply) -> Json:
        """Equal at each call, and to what a stream ends with, so it is fit to be stored."""
        [choice] = reply.choices
        output = []
        for index, (block, text) in enumerate(choice.blocks):
            item = self._item(block, index)
            item.extend(text, choice.block_logprobs[index])
            last = index == len(choice.blocks) - 1
            output.append(item.body(_status(choice.reason) if last else "completed"))
        return self._finished(reply.started, output, choice.reason, reply.finished)

    def stream(self, event: Event) -> Iterator[bytes]:
        # An item stays open past `BlockClosed`, as only what follows tells whether it was cut off.
        match event:
            case Started():
                self._started = event
                yield self._event("created", response=self._unfinished("in_progress", []))
                yield self.keep_alive()
            case BlockOpened():
                yield from self._close("completed")
                self._open = self._item(event.block, len(self._done))
                yield from self._events(self._open, self._open.opened())
            case Delta(_, text, logprobs) if self._open:
                self._open.extend(text, logprobs)
                yield from self._events(self._open, self._open.extended(text, logprobs))
            case ChoiceFinished():
                self._reason = event.reason
                yield from self._close(_status(event.reason))
            case Finished():
                response = self._finished(self._started, self._done, self._reason, event)
                yield self._event(response["status"], response=response)
            case Failed():
                # With no `output_item.done`, which would have an agent run half a call.
                output = self._done + ([self._open.body("incomplete")] if self._open else [])
                response = self._unfinished("failed", output) | {"error": failure(event.error)}
                yield self._event("failed", response=response)

    def keep_alive(self) -> bytes:
        """An event, because comments do not reset Codex's idle timer."""
        return self._event("in_progress", response=self._unfinished("in_progress", self._done))

    def _item(self, block: Block, index: int) -> OutputItem:
        return output_item(block, self._id, index, self._turn.toolbox)

    def _close(self, status: str) -> Iterator[bytes]:
        if item := self._open:
            self._open = None
            self._done.append(item.body(status))
            done = "output_item.done", {"item": self._done[-1]}
            yield from self._events(item, [*item.closed(), done])

    def _events(self, item: OutputItem, notices: Iterable[Notice]) -> Iterator[bytes]:
        for kind, fields in notices:
            yield self._event(kind, output_index=item.index, **fields)

    def _event(self, kind: str, **fields: object) -> bytes:
        name = f"response.{kind}"
        return sse({"type": name, "sequence_number": next(self._numbers), **fields}, name)

    def _finished(
        self, started: Started, output: list[Json], reason: FinishReason, finished: Finished
    ) -> Json:
        response = self._response(started, _status(reason), output, finished.usage)
        if reason == "length":
            return response | {"incomplete_details": {"reason": "max_output_tokens"}}
        return response | {"completed_at": int(finished.at)}

    def _unfinished(self, status: str, output: list[Json]) -> Json:
        """Open Responses needs `usage`, and OpenAI allows no null. Only the prompt's is known."""
        return self._response(self._started, status, output, Usage(self._started.prompt_tokens, 0))

    def _response(self, started: Started, status: str, output: list[Json], usage: Usage) -> Json:
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created_at,
            "completed_at": None,
            "model": started.model,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": output,
            "usage": _usage(usage),
            **{name: getattr(started.sampling, name) for name in _SAMPLING},
            **self._turn.settings,
        }


def _status(reason: FinishReason) -> str:
    return "incomplete" if reason == "length" else "completed"


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }

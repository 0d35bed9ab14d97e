"""A message, whole or as Anthropic's events."""

from collections.abc import Iterator

from pydantic_core import from_json, to_json

from stoker.core.events import (
    Block,
    BlockClosed,
    BlockOpened,
    ChoiceFinished,
    Delta,
    Event,
    Failed,
    Finished,
    Reply,
    Started,
    Usage,
)
from stoker.core.requests import Json, Options
from stoker.dialects.messages.errors import error_body
from stoker.dialects.wire import new_id, sse

_SIGNATURE = "unsigned"
"""Clients drop thinking that has no signature. Stoker checks none."""
_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "tool_call": ("input_json_delta", "partial_json"),
}


class MessagesResponder:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._id = new_id("msg_")
        self._index = -1
        self._block = Block("text")
        self._end = ChoiceFinished(0, "stop")

    def whole(self, reply: Reply) -> Json:
        [choice] = reply.choices
        content = [_content(block, text, _SIGNATURE) for block, text in choice.blocks]
        stop = self._stop(ChoiceFinished(0, choice.reason, choice.stop_string), reply.usage)
        return self._message(reply.model, content, reply.usage) | stop

    def stream(self, event: Event) -> Iterator[bytes]:
        match event:
            case Started(model, prompt_tokens):
                # Cache reads are not known yet. `message_delta` has the exact counts.
                message = self._message(model, [], Usage(prompt_tokens, 0))
                yield _event("message_start", message=message)
            case BlockOpened(_, block):
                self._index, self._block = self._index + 1, block
                empty = _content(block, "", "")
                yield _event("content_block_start", index=self._index, content_block=empty)
            case Delta(_, text) if text:
                yield self._delta(*_DELTAS[self._block.kind], text)
            case BlockClosed():
                if self._block.kind == "reasoning":
                    yield self._delta("signature_delta", "signature", _SIGNATURE)
                yield _event("content_block_stop", index=self._index)
            case ChoiceFinished():
                self._end = event
            case Finished(usage):
                stop = self._stop(self._end, usage)
                yield _event("message_delta", delta=stop, usage=_usage(usage))
                yield _event("message_stop")
            case Failed(error):
                yield sse(error_body(error), "error")

    def keep_alive(self) -> bytes:
        return _event("ping")

    def _delta(self, kind: str, field: str, text: str) -> bytes:
        return _event("content_block_delta", index=self._index, delta={"type": kind, field: text})

    def _message(self, model: str, content: list[Json], usage: Usage) -> Json:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(usage),
        }

    def _stop(self, end: ChoiceFinished, usage: Usage) -> Json:
        # A template may have stop strings of its own, and they only end the turn.
        if end.reason == "stop" and end.stop_string in self._options.stop:
            return {"stop_reason": "stop_sequence", "stop_sequence": end.stop_string}
        reason = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}[end.reason]
        limit = self._options.max_tokens or 0
        if end.reason == "length" and (limit < 0 or usage.completion_tokens < limit):
            reason = "model_context_window_exceeded"
        return {"stop_reason": reason, "stop_sequence": None}


def _event(kind: str, **fields: object) -> bytes:
    return sse({"type": kind, **fields}, kind)


def _content(block: Block, text: str, signature: str) -> Json:
    match block.kind:
        case "text":
            return {"type": "text", "text": text}
        case "reasoning":
            return {"type": "thinking", "thinking": text, "signature": signature}
        case "tool_call":
            call = {"type": "tool_use", "id": block.call_id, "name": block.name}
            return call | {"input": _input(text)}


def _input(arguments: str) -> Json:
    """Of a call that was cut off, what is whole, as the SDKs make of the same stream."""
    try:
        value = from_json(arguments, allow_partial=True)
    except ValueError:
        return {}
    # A number such as 1e999 reads as infinity, which JSON cannot spell.
    value = from_json(to_json(value, inf_nan_mode="null"))
    return value if isinstance(value, dict) else {}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }

"""One class for each kind of output item: how it looks when whole, and the events that build it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from stoker.core.events import Block, TokenLogprob
from stoker.core.requests import Json
from stoker.dialects.custom_tools import InputDecoder, custom_input
from stoker.dialects.openai import token_text
from stoker.dialects.responses.tools import ResponsesToolbox, ToolTarget

RESPONSE_PREFIX = "resp_"
_ITEM_ID = re.compile(r"[a-z]+_([0-9a-f]{24})_\d+")

Notice = tuple[str, Json]
"""An event's type, less its `response.`, and the fields that are its own."""


class OutputItem(ABC):
    id_prefix: str

    def __init__(self, response_id: str, index: int) -> None:
        # The id names its response, so an `item_reference` needs no index to be found.
        self.id = f"{self.id_prefix}_{response_id.removeprefix(RESPONSE_PREFIX)}_{index}"
        self.index = index
        self.logprobs: list[TokenLogprob] = []
        self._pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def body(self, status: str) -> Json:
        return {"id": self.id, "status": status, **self._fields()}

    def extend(self, text: str, logprobs: Sequence[TokenLogprob]) -> None:
        self._pieces.append(text)
        self.logprobs += logprobs

    def opened(self) -> Iterator[Notice]:
        yield "output_item.added", {"item": self.body("in_progress")}

    @abstractmethod
    def extended(self, text: str, logprobs: Sequence[TokenLogprob]) -> Iterator[Notice]: ...

    @abstractmethod
    def closed(self) -> Iterator[Notice]: ...

    @abstractmethod
    def _fields(self) -> Json: ...


class _Writing(OutputItem):
    """An item with one content part."""

    channel: str

    def opened(self) -> Iterator[Notice]:
        yield "output_item.added", {"item": self.body("in_progress") | {"content": []}}
        yield self._notice("content_part.added", part=self._part())

    def extended(self, text: str, logprobs: Sequence[TokenLogprob]) -> Iterator[Notice]:
        yield self._notice(f"{self.channel}.delta", delta=text, **self._scores(logprobs))

    def closed(self) -> Iterator[Notice]:
        yield self._notice(f"{self.channel}.done", text=self.text, **self._scores(self.logprobs))
        yield self._notice("content_part.done", part=self._part())

    def _notice(self, kind: str, **fields: object) -> Notice:
        return kind, {"item_id": self.id, "content_index": 0, **fields}

    def _scores(self, logprobs: Sequence[TokenLogprob]) -> Json:
        return {}

    @abstractmethod
    def _part(self) -> Json: ...


class _Message(_Writing):
    id_prefix = "msg"
    channel = "output_text"

    def _fields(self) -> Json:
        return {"type": "message", "role": "assistant", "content": [self._part()]}

    def _part(self) -> Json:
        return text_part(self.text) | self._scores(self.logprobs)

    def _scores(self, logprobs: Sequence[TokenLogprob]) -> Json:
        scores = [
            _score(each.token, each.logprob)
            | {"top_logprobs": [_score(*other) for other in each.alternatives]}
            for each in logprobs
        ]
        return {"logprobs": scores}


class _Reasoning(_Writing):
    id_prefix = "rs"
    channel = "reasoning_text"

    def _fields(self) -> Json:
        return {"type": "reasoning", "summary": [], "content": [self._part()]}

    def _part(self) -> Json:
        return reasoning_part(self.text)


class _Call(OutputItem):
    def __init__(self, response_id: str, index: int, call_id: str, target: ToolTarget) -> None:
        super().__init__(response_id, index)
        self._call = {"call_id": call_id, "name": target.name}
        if target.namespace:
            self._call["namespace"] = target.namespace


class _FunctionCall(_Call):
    id_prefix = "fc"

    def extended(self, text: str, logprobs: Sequence[TokenLogprob]) -> Iterator[Notice]:
        yield "function_call_arguments.delta", {"item_id": self.id, "delta": text}

    def closed(self) -> Iterator[Notice]:
        fields = {"item_id": self.id, "name": self._call["name"], "arguments": self.text}
        yield "function_call_arguments.done", fields

    def _fields(self) -> Json:
        return {"type": "function_call", **self._call, "arguments": self.text}


class _CustomCall(_Call):
    """The model writes JSON arguments, and the client gets the text inside them."""

    id_prefix = "ctc"

    def __init__(self, response_id: str, index: int, call_id: str, target: ToolTarget) -> None:
        super().__init__(response_id, index, call_id, target)
        self._decoder = InputDecoder()

    def extended(self, text: str, logprobs: Sequence[TokenLogprob]) -> Iterator[Notice]:
        if news := self._decoder.feed(text):
            yield "custom_tool_call_input.delta", {"item_id": self.id, "delta": news}

    def closed(self) -> Iterator[Notice]:
        yield "custom_tool_call_input.done", {"item_id": self.id, "input": custom_input(self.text)}

    def _fields(self) -> Json:
        return {"type": "custom_tool_call", **self._call, "input": custom_input(self.text)}


def output_item(
    block: Block, response_id: str, index: int, toolbox: ResponsesToolbox
) -> OutputItem:
    if block.kind != "tool_call":
        return (_Message if block.kind == "text" else _Reasoning)(response_id, index)
    target = toolbox.target(block.name)
    kind = _CustomCall if target.custom else _FunctionCall
    return kind(response_id, index, block.call_id, target)


def response_id_of(item_id: str) -> str | None:
    """The response that wrote an item, if the id is one of Stoker's."""
    found = _ITEM_ID.fullmatch(item_id)
    return RESPONSE_PREFIX + found[1] if found else None


def text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def reasoning_part(text: str) -> Json:
    return {"type": "reasoning_text", "text": text}


def _score(token: bytes, logprob: float | None) -> Json:
    return {"token": token_text(token), "logprob": logprob, "bytes": list(token)}

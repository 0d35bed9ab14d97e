"""Answering one line as its route would, but whole and at low priority."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from stoker.core.errors import StokerError
from stoker.core.events import Event, Finished, Reply, Timings, Usage, fold
from stoker.core.requests import ChatRequest, CompletionRequest, Json
from stoker.dialects import openai, responses
from stoker.dialects.batches import lines
from stoker.dialects.chat import ChatBody, ChatResponder
from stoker.dialects.completions import CompletionBody, CompletionResponder
from stoker.dialects.embeddings import EmbeddingBody
from stoker.dialects.responses import FIELD_NAMES, ResponsesBody, ResponsesResponder
from stoker.dialects.wire import Responder, json_line, respelled
from stoker.runtime.offload import offload, offloading_at_low_priority
from stoker.runtime.pipeline import Pipeline
from stoker.server.conversations import ResponseNotFoundError, earlier_items
from stoker.server.store import Store, Stored
from stoker.server.store.records import Line, Result

_Value = TypeVar("_Value")
_QUICK_BYTES = 16_000
_QUICK_TOKENS = 1000


@dataclass(frozen=True, slots=True)
class _Answer:
    body: bytes
    usage: Usage
    ignored: list[str]
    stored: Stored | None = None


class Answerer:
    def __init__(
        self, pipeline: Pipeline, store: Store, count: Callable[[str, Finished], None]
    ) -> None:
        """`count` is told the model and the totals of each request that is finished."""
        self._pipeline = pipeline
        self._store = store
        self._count = count

    async def answer(self, line: Line) -> Result:
        """Raises what its route would."""
        given = await _compute(line, lambda: json.loads(line.request))
        if line.kind == "response":
            return await self._in_background(line, given["body"])
        route = {
            "/v1/chat/completions": self._chat,
            "/v1/completions": self._completion,
            "/v1/embeddings": self._embedding,
            "/v1/responses": self._response,
        }[line.endpoint]
        answer = await route(line, given["body"])
        ignored = [*lines.unknown_keys(given), *answer.ignored]
        entry = lines.answered(line.key.number, line.custom_id, answer.body, ignored)
        return Result(line.key, False, entry, answer.usage, answer.stored)

    async def _chat(self, line: Line, data: Json) -> _Answer:
        body = await _compute(line, lambda: ChatBody.parse(data))
        return await self._choices(line, body, ChatResponder(body))

    async def _completion(self, line: Line, data: Json) -> _Answer:
        body = await _compute(line, lambda: CompletionBody.parse(data))
        return await self._choices(line, body, CompletionResponder(body))

    async def _choices(
        self, line: Line, body: ChatBody | CompletionBody, responder: Responder
    ) -> _Answer:
        translate: Callable[[], ChatRequest | CompletionRequest] = body.to_request
        reply, ignored = await self._generate(line, await _compute(line, translate))
        written = await _write(reply, lambda: json_line(responder.whole(reply)))
        return _Answer(written, reply.usage, ignored + ["stream"] * body.stream)

    async def _embedding(self, line: Line, data: Json) -> _Answer:
        body = await _compute(line, lambda: EmbeddingBody.parse(data))
        request = await _compute(line, body.to_request)
        request = replace(request, model=line.model, low_priority=True)
        result = await self._pipeline.encode(request, line.owner, len(line.request))
        usage = Usage(result.tokens, 0)
        self._count(result.model, Finished(usage, Timings()))
        written = await _sized(result.vectors.nbytes, lambda: b"".join(body.reply(result)))
        return _Answer(written, usage, [*body.ignored(), *result.ignored])

    async def _response(self, line: Line, data: Json) -> _Answer:
        body = await _compute(line, lambda: ResponsesBody.parse(data))
        ignored = ["stream"] * body.stream + ["background"] * body.background
        body.background = False
        history, referenced = await earlier_items(self._store, line.owner, body)
        turn = await _compute(line, lambda: body.to_turn(history, referenced))
        reply, unused = await self._generate(line, turn.request)
        response = await _write(reply, partial(ResponsesResponder(turn).whole, reply))
        written = await _write(reply, lambda: json_line(response))
        stored = Stored(response, turn.items) if body.store else None
        return _Answer(written, reply.usage, _respelled(unused) + ignored, stored)

    async def _in_background(self, line: Line, data: Json) -> Result:
        """Its conversation was stored whole with it, so the turns that it refers to may be gone."""
        response_id = line.key.job_id
        queued = await self._store.read(
            lambda store: store.responses.load(line.owner, response_id, with_input=True)
        )
        if queued is None:
            raise ResponseNotFoundError(response_id)
        body = await _compute(line, lambda: ResponsesBody.parse(data))
        body.input = []
        turn = await _compute(line, lambda: body.to_turn(queued.input, {}))
        reply, ignored = await self._generate(line, turn.request)
        responder = ResponsesResponder(turn, response_id, queued.response["created_at"])
        response = await _write(reply, partial(responder.whole, reply))
        if ignored:
            response["ignored"] = _respelled(ignored)
        return Result(line.key, failed=False, stored=Stored(response, queued.input))

    async def _generate(
        self, line: Line, request: ChatRequest | CompletionRequest
    ) -> tuple[Reply, list[str]]:
        options = replace(request.options, low_priority=True)
        request = replace(request, model=line.model, options=options)
        events: list[Event] = []
        async with self._pipeline.generate(request, line.owner, len(line.request)) as generation:
            while not generation.ended:
                events += await generation.receive()
        reply = fold(events)
        self._count(reply.model, reply.finished)
        return reply, list(generation.ignored)


def failure(line: Line, error: StokerError) -> Result:
    if line.kind == "response":
        amendment = {"status": "failed", "error": responses.failure(error)}
        return Result(line.key, failed=True, amendment=amendment)
    dialect = responses if line.endpoint == "/v1/responses" else openai
    entry = lines.failed(line.key.number, line.custom_id, error, dialect.error_body(error))
    return Result(line.key, failed=True, entry=entry)


def _respelled(names: list[str]) -> list[str]:
    return [respelled(name, FIELD_NAMES) for name in dict.fromkeys(names)]


async def _compute(line: Line, work: Callable[[], _Value]) -> _Value:
    return await _sized(len(line.request), work)


async def _write(reply: Reply, work: Callable[[], _Value]) -> _Value:
    scores = (score for choice in reply.choices for score in choice.logprobs)
    tokens = reply.usage.completion_tokens + sum(1 + len(each.alternatives) for each in scores)
    return await _sized(tokens * _QUICK_BYTES // _QUICK_TOKENS, work)


async def _sized(size: int, work: Callable[[], _Value]) -> _Value:
    """Small work takes less than handing it to a thread."""
    if size <= _QUICK_BYTES:
        return work()
    with offloading_at_low_priority():
        return await offload(size, work)

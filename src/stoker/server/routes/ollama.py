"""Ollama's routes that run a model."""

import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from fastapi import APIRouter, Request, Response

from stoker.core.models import Task
from stoker.core.requests import ChatRequest, CompletionRequest, Json
from stoker.dialects.ollama import (
    NDJSON,
    EmbedBody,
    GenerateBody,
    GenerateResponder,
    LegacyEmbedBody,
    OllamaChatBody,
    OllamaChatResponder,
)
from stoker.dialects.ollama.request import OllamaBody
from stoker.dialects.ollama.response import OllamaResponder
from stoker.runtime.pool import Pool
from stoker.server.admin import may_manage, require_manager
from stoker.server.bodies import read_body
from stoker.server.openapi import takes
from stoker.server.record import record_of
from stoker.server.replies import (
    GenerationResponse,
    json_response,
    report_ignored,
    vectors_response,
)
from stoker.server.routes import ThePool, admit, encode
from stoker.server.waiting import translate, until_disconnect

router = APIRouter(prefix="/api", tags=["Ollama"])

_CHAT_EXAMPLE = {"messages": [{"role": "user", "content": "Hello!"}], "stream": False}


@router.post("/chat", openapi_extra=takes(OllamaChatBody, _CHAT_EXAMPLE))
async def ollama_chat(request: Request, pool: ThePool) -> Response:
    """Continues a conversation. With no messages, it loads or unloads the model."""
    body = await read_body(request, OllamaChatBody)
    responder = OllamaChatResponder(body.model)
    if not body.generates:
        return await _load_or_unload(request, pool, body, responder)
    return _generation(request, pool, body, await translate(request, body.to_request), responder)


@router.post("/generate", openapi_extra=takes(GenerateBody, {"prompt": "Hello!", "stream": False}))
async def ollama_generate(request: Request, pool: ThePool) -> Response:
    """Answers a prompt. With none, it loads or unloads the model."""
    body = await read_body(request, GenerateBody)
    if not body.generates:
        return await _load_or_unload(request, pool, body, GenerateResponder(body.model))
    has_template = await (await pool.registry.find(body.model, "generation")).is_for_chat()
    wanted = await translate(request, lambda: body.to_request(has_template=has_template))
    return _generation(request, pool, body, wanted, GenerateResponder(body.model, wanted))


@router.post("/embed", openapi_extra=takes(EmbedBody, {"input": "Hello!"}))
async def ollama_embed(request: Request, pool: ThePool) -> Response:
    """Turns each text into a vector of length 1."""
    return await _embed(request, pool, await read_body(request, EmbedBody))


@router.post("/embeddings", openapi_extra=takes(LegacyEmbedBody, {"prompt": "Hello!"}))
async def ollama_embeddings(request: Request, pool: ThePool) -> Response:
    """Turns one text into a vector."""
    return await _embed(request, pool, await read_body(request, LegacyEmbedBody))


def _generation(
    request: Request,
    pool: Pool,
    body: OllamaBody,
    wanted: ChatRequest | CompletionRequest,
    responder: OllamaResponder,
) -> Response:
    keep_alive, refused = _granted(request, body.keep_alive)
    return GenerationResponse(
        admit(request, pool, replace(wanted, ignored=wanted.ignored + refused), keep_alive),
        responder,
        stream=body.stream,
        stream_type=NDJSON,
        field_names=body.field_names,
    )


async def _embed(request: Request, pool: Pool, body: EmbedBody | LegacyEmbedBody) -> Response:
    keep_alive, refused = _granted(request, body.keep_alive)
    if (wanted := await translate(request, body.to_request)) is None:
        model = await _load(request, pool, body.model, "embedding", keep_alive)
        return _reply(request, body.empty_reply(model), chain(body.ignored(), refused))
    result = await encode(request, pool, wanted, keep_alive)
    headers = report_ignored(request.scope, chain(body.ignored(result.cut), refused))
    seconds = time.perf_counter() - record_of(request.scope).began
    return vectors_response(body.reply(result, seconds), result.vectors.size, headers)


async def _load_or_unload(
    request: Request, pool: Pool, body: OllamaBody, responder: OllamaResponder
) -> Response:
    """A model of any task, as no other route can load one that reranks or transcribes."""
    if body.keep_alive == 0:
        require_manager(request, "unload")
        await pool.loader.unload(model := await pool.registry.find(body.model, stand_in=False))
        reply = responder.without_generating(model.source.id, "unload")
        return _reply(request, reply, body.unused_in_loading())
    keep_alive, refused = _granted(request, body.keep_alive)
    loaded = await _load(request, pool, body.model, None, keep_alive)
    reply = responder.without_generating(loaded, "load")
    return _reply(request, reply, chain(body.unused_in_loading(), refused))


async def _load(
    request: Request, pool: Pool, name: str | None, task: Task | None, keep_alive: float | None
) -> str:
    model = await pool.registry.find(name, task)
    await until_disconnect(request.receive, pool.pipeline.load(model, keep_alive))
    return model.source.id


def _granted(request: Request, keep_alive: float | None) -> tuple[float | None, tuple[str, ...]]:
    """It unloads or pins a model that others use. Without that right, it is named as ignored."""
    return (
        (keep_alive, ()) if keep_alive is None or may_manage(request) else (None, ("keep_alive",))
    )


def _reply(request: Request, body: Json, ignored: Iterable[str]) -> Response:
    return json_response(body, headers=report_ignored(request.scope, ignored))

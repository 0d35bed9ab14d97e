"""Embeddings and reranking."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import chain

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from stoker.core.encoder import EmbeddingRequest, EncoderResult, RerankRequest
from stoker.core.events import Finished, Started, Timings, Usage
from stoker.dialects.embeddings import EmbeddingBody
from stoker.dialects.rerank import RerankBody
from stoker.runtime.pool import Pool
from stoker.server.bodies import read_body
from stoker.server.openapi import takes
from stoker.server.record import record_of
from stoker.server.replies import json_response, report_ignored
from stoker.server.routes import ThePool
from stoker.server.waiting import translate, until_disconnect

router = APIRouter(tags=["Embeddings"])

_MOST_NUMBERS_AT_ONCE = 50_000
_RERANK_EXAMPLE = {"query": "What is a stoker?", "documents": ["Coal is black.", "A fireman."]}


@router.post("/embeddings", openapi_extra=takes(EmbeddingBody, {"input": "Hello!"}))
async def embeddings(request: Request, pool: ThePool) -> Response:
    """Turns each text into a vector."""
    body = await read_body(request, EmbeddingBody)
    result = await _encode(request, pool, await translate(request, body.to_request))
    headers = _headers(request, body.ignored(), result)
    if result.vectors.size <= _MOST_NUMBERS_AT_ONCE:
        return Response(b"".join(body.reply(result)), 200, headers, "application/json")
    return StreamingResponse(_yielding(body.reply(result)), 200, headers, "application/json")


@router.post("/rerank", openapi_extra=takes(RerankBody, _RERANK_EXAMPLE))
async def rerank(request: Request, pool: ThePool) -> Response:
    """Orders documents by how well each answers a query."""
    body = await read_body(request, RerankBody)
    result = await _encode(request, pool, await translate(request, body.to_request))
    reply = body.scores(result) if body.from_gateway else body.reply(result)
    return json_response(reply, 200, _headers(request, body.unknown_keys(), result))


async def _encode(
    request: Request, pool: Pool, wanted: EmbeddingRequest | RerankRequest
) -> EncoderResult:
    record = record_of(request.scope)
    record.wanted = wanted
    work = pool.pipeline.encode(wanted, record.caller.owner, record.size)
    result = await until_disconnect(request.receive, work)
    timings = Timings(prompt_seconds=time.perf_counter() - record.began)
    record.observe(Started(result.model, result.tokens))
    record.observe(Finished(Usage(result.tokens, 0), timings))
    return result


def _headers(request: Request, ignored: Iterable[str], result: EncoderResult) -> dict[str, str]:
    return report_ignored(request.scope, chain(ignored, result.ignored))


async def _yielding(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Writing a large reply must not hold up other clients' tokens."""
    for piece in pieces:
        yield piece
        await asyncio.sleep(0)

"""Embeddings and reranking."""

from collections.abc import Iterable
from itertools import chain

from fastapi import APIRouter, Request, Response

from stoker.core.encoder import EncoderResult
from stoker.dialects.embeddings import EmbeddingBody
from stoker.dialects.rerank import RerankBody
from stoker.server.bodies import read_body
from stoker.server.openapi import takes
from stoker.server.replies import json_response, report_ignored, vectors_response
from stoker.server.routes import ThePool, encode
from stoker.server.waiting import translate

router = APIRouter(tags=["Embeddings"])

_RERANK_EXAMPLE = {"query": "What is a stoker?", "documents": ["Coal is black.", "A fireman."]}


@router.post("/embeddings", openapi_extra=takes(EmbeddingBody, {"input": "Hello!"}))
async def embeddings(request: Request, pool: ThePool) -> Response:
    """Turns each text into a vector."""
    body = await read_body(request, EmbeddingBody)
    result = await encode(request, pool, await translate(request, body.to_request))
    headers = _headers(request, body.ignored(), result)
    return vectors_response(body.reply(result), result.vectors.size, headers)


@router.post("/rerank", openapi_extra=takes(RerankBody, _RERANK_EXAMPLE))
async def rerank(request: Request, pool: ThePool) -> Response:
    """Orders documents by how well each answers a query."""
    body = await read_body(request, RerankBody)
    result = await encode(request, pool, await translate(request, body.to_request))
    reply = body.scores(result) if body.from_gateway else body.reply(result)
    return json_response(reply, 200, _headers(request, body.unknown_keys(), result))


def _headers(request: Request, ignored: Iterable[str], result: EncoderResult) -> dict[str, str]:
    return report_ignored(request.scope, chain(ignored, result.ignored))

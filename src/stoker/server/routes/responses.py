"""OpenAI's Responses API."""

import asyncio
from collections.abc import Iterable

from fastapi import APIRouter, Request, Response

from stoker.core.errors import InvalidRequestError, StokerError
from stoker.core.events import Reply
from stoker.core.requests import Json
from stoker.dialects.responses import (
    FIELD_NAMES,
    PageQuery,
    ResponsesBody,
    ResponsesResponder,
    item_page,
    response_id_of,
)
from stoker.server.bodies import read_body
from stoker.server.openapi import takes, takes_query
from stoker.server.record import record_of
from stoker.server.replies import GenerationResponse, json_response, report_ignored
from stoker.server.routes import Owner, ThePool, TheStore, admit
from stoker.server.store import ResponseStore, Stored
from stoker.server.waiting import translate

router = APIRouter(tags=["Responses"])

_USUAL_ITEM_BYTES = 1000
_WHY_MISSING = "It was not stored, was deleted, or has expired."


class ResponseNotFoundError(StokerError):
    status = 404
    code = "response_not_found"

    def __init__(self, response_id: str) -> None:
        super().__init__(f"Response with id {response_id[:100]!r} not found. {_WHY_MISSING}")


class PreviousResponseNotFoundError(InvalidRequestError):
    code = "previous_response_not_found"

    def __init__(self, response_id: str) -> None:
        super().__init__(
            f"Previous response with id {response_id[:100]!r} not found. {_WHY_MISSING} "
            "Send the whole conversation as input instead.",
            param="previous_response_id",
        )


@router.post("/responses", openapi_extra=takes(ResponsesBody, {"input": "Hello!"}))
async def create_response(
    request: Request, pool: ThePool, store: TheStore, owner: Owner
) -> Response:
    """Continues a conversation, and stores the result unless `store` is false."""
    body = await read_body(request, ResponsesBody)
    history = await _history(store, owner, body.previous_response_id)
    referenced = await _referenced(store, owner, body.references)
    record_of(request.scope).size += _USUAL_ITEM_BYTES * (len(history) + len(referenced))
    turn = await translate(request, lambda: body.to_turn(history, referenced))
    responder = ResponsesResponder(turn)

    async def save(reply: Reply) -> None:
        response = await asyncio.to_thread(responder.whole, reply)
        await store.save(owner, Stored(response, turn.items))

    if body.store:
        await store.check()
    return GenerationResponse(
        admit(request, pool, turn.request),
        responder,
        stream=body.stream,
        field_names=FIELD_NAMES,
        keep=save if body.store else None,
    )


@router.get("/responses/{response_id}")
async def get_response(
    response_id: str, request: Request, store: TheStore, owner: Owner
) -> Response:
    if request.query_params.get("stream", "").lower() == "true":
        raise InvalidRequestError(
            "A stored response cannot be streamed again, as background mode is not supported.",
            param="stream",
        )
    if not (stored := await store.load(owner, response_id, with_input=False)):
        raise ResponseNotFoundError(response_id)
    ignored = (name for name in request.query_params if name != "stream")
    return json_response(stored.response, headers=report_ignored(request.scope, ignored))


@router.delete("/responses/{response_id}")
async def delete_response(response_id: str, store: TheStore, owner: Owner) -> Json:
    """Later responses keep the turns that they were given."""
    if not await store.delete(owner, response_id):
        raise ResponseNotFoundError(response_id)
    return {"id": response_id, "object": "response", "deleted": True}


@router.get("/responses/{response_id}/input_items", openapi_extra=takes_query(PageQuery))
async def list_input_items(
    response_id: str, request: Request, store: TheStore, owner: Owner
) -> Response:
    """All that the model was given but the instructions, earlier responses included."""
    query = PageQuery.parse(dict(request.query_params))
    if not (stored := await store.load(owner, response_id, with_input=True)):
        raise ResponseNotFoundError(response_id)
    headers = report_ignored(request.scope, query.unknown_keys())
    return json_response(await asyncio.to_thread(item_page, stored.input, query), headers=headers)


async def _history(store: ResponseStore, owner: str, response_id: str | None) -> list[Json]:
    if not response_id:
        return []
    if not (stored := await store.load(owner, response_id, with_input=True)):
        raise PreviousResponseNotFoundError(response_id)
    return [*stored.input, *stored.response["output"]]


async def _referenced(store: ResponseStore, owner: str, item_ids: Iterable[str]) -> dict[str, Json]:
    found: dict[str, Json] = {}
    for response_id in set(filter(None, map(response_id_of, item_ids))):
        if stored := await store.load(owner, response_id, with_input=False):
            found |= {item["id"]: item for item in stored.response["output"]}
    return found

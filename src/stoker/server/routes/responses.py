"""OpenAI's Responses API."""

import asyncio
from typing import TYPE_CHECKING

from fastapi import APIRouter, Request, Response

from stoker.core.errors import InvalidRequestError
from stoker.core.events import Reply
from stoker.core.requests import Json
from stoker.dialects.responses import (
    FIELD_NAMES,
    PageQuery,
    ResponsesBody,
    ResponsesResponder,
    item_page,
)
from stoker.server.bodies import read_json
from stoker.server.conversations import ResponseNotFoundError, earlier_items
from stoker.server.openapi import takes, takes_query
from stoker.server.record import record_of
from stoker.server.replies import GenerationResponse, json_response, report_ignored
from stoker.server.routes import Owner, ThePool, TheRunner, TheStore, TheSubmitter, admit
from stoker.server.store import Store, Stored
from stoker.server.waiting import translate

if TYPE_CHECKING:
    from stoker.server.store.database import Transaction

router = APIRouter(tags=["Responses"])

_USUAL_ITEM_BYTES = 1000


@router.post("/responses", openapi_extra=takes(ResponsesBody, {"input": "Hello!"}))
async def create_response(
    request: Request,
    pool: ThePool,
    store: TheStore,
    submitter: TheSubmitter,
    runner: TheRunner,
    owner: Owner,
) -> Response:
    """Continues a conversation, and stores the result unless `store` is false."""
    data = await read_json(request)
    body = await translate(request, lambda: ResponsesBody.parse(data))
    body.check_background()
    history, referenced = await earlier_items(store, owner, body)
    record_of(request.scope).size += _USUAL_ITEM_BYTES * (len(history) + len(referenced))
    turn = await translate(request, lambda: body.to_turn(history, referenced))
    if body.background:
        queued = await submitter.response(owner, data, turn)
        runner.wake()
        headers = report_ignored(request.scope, turn.request.ignored, FIELD_NAMES)
        return json_response(queued, headers=headers)
    responder = ResponsesResponder(turn)

    async def save(reply: Reply) -> None:
        response = await asyncio.to_thread(responder.whole, reply)
        await store.write(lambda store: store.responses.save(owner, Stored(response, turn.items)))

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
            "A stored response cannot be streamed. Ask again without `stream` until it has ended.",
            param="stream",
        )
    stored = await _load(store, owner, response_id, with_input=False)
    ignored = (name for name in request.query_params if name != "stream")
    return json_response(stored.response, headers=report_ignored(request.scope, ignored))


@router.post("/responses/{response_id}/cancel")
async def cancel_response(
    response_id: str, store: TheStore, runner: TheRunner, owner: Owner
) -> Response:
    """Stops a background response. One that has ended stays as it is."""

    def cancel(store: "Transaction") -> None:
        if store.jobs.discard(owner, response_id):
            store.responses.amend(response_id, {"status": "cancelled"})

    if not (await _load(store, owner, response_id, with_input=False)).response["background"]:
        raise InvalidRequestError(
            "Only a response made with `background: true` can be cancelled. To stop any other, "
            "close its connection."
        )
    await store.write(cancel)
    runner.wake()
    return json_response((await _load(store, owner, response_id, with_input=False)).response)


@router.delete("/responses/{response_id}")
async def delete_response(response_id: str, store: TheStore, owner: Owner) -> Json:
    """Later responses keep the turns that they were given. One in the background is stopped."""

    def delete(store: "Transaction") -> bool:
        if found := store.responses.delete(owner, response_id):
            store.jobs.discard(owner, response_id)
        return found

    if not await store.change(delete):
        raise ResponseNotFoundError(response_id)
    return {"id": response_id, "object": "response", "deleted": True}


@router.get("/responses/{response_id}/input_items", openapi_extra=takes_query(PageQuery))
async def list_input_items(
    response_id: str, request: Request, store: TheStore, owner: Owner
) -> Response:
    """All that the model was given but the instructions, earlier responses included."""
    query = PageQuery.parse(dict(request.query_params))
    stored = await _load(store, owner, response_id, with_input=True)
    headers = report_ignored(request.scope, query.unknown_keys())
    return json_response(await asyncio.to_thread(item_page, stored.input, query), headers=headers)


async def _load(store: Store, owner: str, response_id: str, *, with_input: bool) -> Stored:
    stored = await store.read(
        lambda store: store.responses.load(owner, response_id, with_input=with_input)
    )
    if stored is None:
        raise ResponseNotFoundError(response_id)
    return stored

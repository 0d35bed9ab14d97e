"""OpenAI's Batch API."""

from fastapi import APIRouter, Request, Response

from stoker.core.errors import InvalidRequestError, StokerError
from stoker.core.jobs import UNFINISHED, Batch
from stoker.core.requests import Json
from stoker.dialects.batches.batches import BatchBody, BatchesQuery, batch_body
from stoker.dialects.batches.files import list_body
from stoker.server.bodies import read_body
from stoker.server.openapi import takes, takes_query
from stoker.server.replies import json_response, report_ignored
from stoker.server.routes import Owner, TheRunner, TheStore, TheSubmitter
from stoker.server.waiting import until_disconnect

router = APIRouter(tags=["Batches"])

_EXAMPLE = {"input_file_id": "file-abc", "endpoint": "/v1/chat/completions"}


class BatchNotFoundError(StokerError):
    status = 404
    code = "batch_not_found"


@router.post("/batches", openapi_extra=takes(BatchBody, _EXAMPLE))
async def create_batch(
    request: Request, submitter: TheSubmitter, runner: TheRunner, owner: Owner
) -> Response:
    """Runs the requests of a file, whenever nobody else is using the machine."""
    body = await read_body(request, BatchBody)
    batch = await until_disconnect(request.receive, submitter.batch(owner, body))
    runner.wake()
    headers = report_ignored(request.scope, body.unknown_keys())
    return json_response(batch_body(batch, None), 200, headers)


@router.get("/batches", openapi_extra=takes_query(BatchesQuery))
async def list_batches(
    request: Request, store: TheStore, runner: TheRunner, owner: Owner
) -> Response:
    query = BatchesQuery.parse(dict(request.query_params))
    found = await store.read(
        lambda store: store.jobs.page(owner, after=query.after, limit=query.limit + 1)
    )
    if found is None and query.after:
        raise InvalidRequestError("after is not the id of one of your batches.", param="after")
    body = list_body([batch_body(each, runner.pause_of(each)) for each in found or ()], query.limit)
    return json_response(body, 200, report_ignored(request.scope, query.unknown_keys()))


@router.get("/batches/{batch_id}")
async def get_batch(batch_id: str, store: TheStore, runner: TheRunner, owner: Owner) -> Json:
    """While it is paused, `errors` says why."""
    batch = _found(batch_id, await store.read(lambda store: store.jobs.find(owner, batch_id)))
    return batch_body(batch, runner.pause_of(batch))


@router.post("/batches/{batch_id}/cancel")
async def cancel_batch(batch_id: str, store: TheStore, runner: TheRunner, owner: Owner) -> Json:
    """Finished lines keep their results. A batch that has ended stays as it is."""
    batch = _found(batch_id, await store.change(lambda store: store.jobs.cancel(owner, batch_id)))
    runner.wake()
    return batch_body(batch, None)


@router.delete("/batches/{batch_id}")
async def delete_batch(batch_id: str, store: TheStore, owner: Owner) -> Json:
    """Forgets a batch that has ended. Its files stay."""
    batch = _found(batch_id, await store.read(lambda store: store.jobs.find(owner, batch_id)))
    if batch.status in UNFINISHED:
        raise InvalidRequestError("The batch has not ended. Cancel it first, and wait for that.")
    await store.write(lambda store: store.jobs.discard(owner, batch_id))
    return {"id": batch_id, "object": "batch", "deleted": True}


def _found(batch_id: str, batch: Batch | None) -> Batch:
    if batch is None:
        raise BatchNotFoundError(
            f"There is no batch {batch_id[:100]!r}. It was deleted, has expired, or belongs to "
            "another key."
        )
    return batch

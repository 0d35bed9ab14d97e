"""OpenAI's Files API, for the input and the results of batches."""

from fastapi import APIRouter, Request, Response

from stoker.core.errors import InvalidRequestError
from stoker.core.jobs import StoredFile
from stoker.core.requests import Json
from stoker.dialects.batches.files import FilesQuery, UploadBody, file_body, file_name, list_body
from stoker.server.jobs.transfers import FileNotStoredError, file_content, store_file
from stoker.server.openapi import takes_form, takes_query
from stoker.server.options import ServerOptions
from stoker.server.replies import ClosingStream, json_response, report_ignored
from stoker.server.routes import Owner, TheStore
from stoker.server.store import Store
from stoker.server.uploads import read_upload

router = APIRouter(tags=["Batches"])

_HOW = "Send a form with the requests as its `file`, as in: curl -F file=@requests.jsonl"
_DOWNLOAD_HEADERS = {"content-disposition": "attachment", "x-content-type-options": "nosniff"}


@router.post("/files", openapi_extra=takes_form(UploadBody))
async def upload_file(request: Request, store: TheStore, owner: Owner) -> Response:
    """Stores the requests of a batch, one on each line."""
    options: ServerOptions = request.app.state.options
    upload = await read_upload(request, options.max_file_bytes, "--max-file-size", _HOW)
    with upload.file:
        body = UploadBody.from_form(upload.fields)
        kept, name = options.file_retention_seconds, file_name(upload.name)
        if body.expires_after:
            kept = body.expires_after.within(kept, "expires_after")
        file = await store_file(
            store, owner, name, upload.file, kept_seconds=kept, quota=options.storage_per_key_bytes
        )
    return json_response(file_body(file), 200, report_ignored(request.scope, body.unknown_keys()))


@router.get("/files", openapi_extra=takes_query(FilesQuery))
async def list_files(request: Request, store: TheStore, owner: Owner) -> Response:
    query = FilesQuery.parse(dict(request.query_params))
    found = await store.read(
        lambda store: store.files.page(
            owner,
            query.purpose,
            after=query.after,
            limit=query.limit + 1,
            newest_first=query.order == "desc",
        )
    )
    if found is None and query.after:
        raise InvalidRequestError("after is not the id of one of your files.", param="after")
    body = list_body([*map(file_body, found or ())], query.limit)
    return json_response(body, 200, report_ignored(request.scope, query.unknown_keys()))


@router.get("/files/{file_id}")
async def get_file(file_id: str, store: TheStore, owner: Owner) -> Json:
    return file_body(await _find(store, owner, file_id))


@router.get("/files/{file_id}/content", response_class=Response)
async def get_file_content(file_id: str, store: TheStore, owner: Owner) -> Response:
    """An upload comes back byte for byte. Results are JSON Lines, in the input's order."""
    file = await _find(store, owner, file_id)
    headers = _DOWNLOAD_HEADERS | {"content-length": str(file.size)}
    return ClosingStream(file_content(store, file), "application/octet-stream", headers)


@router.delete("/files/{file_id}")
async def delete_file(file_id: str, store: TheStore, owner: Owner) -> Json:
    """A batch that was made of it goes on."""
    if not await store.change(lambda store: store.files.delete(owner, file_id)):
        raise FileNotStoredError(file_id)
    await store.sweep()
    return {"id": file_id, "object": "file", "deleted": True}


async def _find(store: Store, owner: str, file_id: str) -> StoredFile:
    if not (file := await store.read(lambda store: store.files.find(owner, file_id))):
        raise FileNotStoredError(file_id)
    return file

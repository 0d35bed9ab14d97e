"""Storing a job, so that a runner on any server can take it up."""

import asyncio
import tempfile
from collections.abc import Iterator
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, BinaryIO

from stoker.core.errors import StokerError
from stoker.core.jobs import Batch, StoredFile
from stoker.core.models import Task
from stoker.core.requests import Json
from stoker.dialects import openai
from stoker.dialects.batches.batches import BatchBody
from stoker.dialects.batches.lines import LineError, failed
from stoker.dialects.responses import ResponsesResponder, Turn
from stoker.dialects.wire import encode_json, new_id
from stoker.runtime.registry import Registry
from stoker.server.jobs.input_file import BadLine, SoundLine, read_lines
from stoker.server.jobs.quota import check_room_for_job
from stoker.server.jobs.transfers import FileNotStoredError, file_content
from stoker.server.options import ServerOptions
from stoker.server.store import Store, Stored, StoreError
from stoker.server.store.records import LineKey, NewJob, NewLine, Result
from stoker.server.uploads import NoRoomForUploadError

if TYPE_CHECKING:
    from stoker.server.store.database import Transaction

_PAGE_LINES, _PAGE_BYTES = 1000, 2**21
_MOST_MODEL_NAMES = 100
_BACKGROUND_SECONDS = 86400


class Submitter:
    def __init__(self, store: Store, registry: Registry, options: ServerOptions) -> None:
        self._store = store
        self._registry = registry
        self._options = options

    async def batch(self, owner: str, body: BatchBody) -> Batch:
        """The batch has its own copy of each line, and does not need the file any more."""
        kept, window = self._options.file_retention_seconds, body.window_seconds()
        if expiry := body.output_expires_after:
            kept = expiry.within(kept, "output_expires_after")
        file = await self._store.read(lambda store: store.files.find(owner, body.input_file_id))
        if file is None:
            raise FileNotStoredError(body.input_file_id, "input_file_id")
        job = NewJob(
            new_id("batch_"),
            owner,
            "batch",
            body.endpoint,
            window,
            kept,
            file.size,
            body.settings(),
        )
        try:
            await self._store.write(lambda store: self._begin(store, job))
            await self._add_file(job, file)
            return await self._store.write(lambda store: store.jobs.start(job.id))
        except BaseException:
            with suppress(StoreError):  # It expires otherwise.
                await self._store.write(lambda store: store.jobs.abandon(job.id))
                await self._store.sweep()
            raise

    async def response(self, owner: str, body: Json, turn: Turn) -> Json:
        """Returns the response as it is stored until it has been run."""
        model = (await self._registry.find(turn.request.model, "generation")).source.id
        queued = ResponsesResponder(turn).queued(model)
        line = NewLine(1, None, model, b"", await asyncio.to_thread(encode_json, {"body": body}))
        window = _BACKGROUND_SECONDS
        job = NewJob(
            queued["id"], owner, "response", "/v1/responses", window, window, len(line.request), {}
        )

        def submit(store: "Transaction") -> None:
            self._begin(store, job)
            store.responses.save(owner, Stored(queued, turn.items))
            store.jobs.add(job.id, [line])
            store.jobs.start(job.id)

        await self._store.write(submit)
        return queued

    def _begin(self, store: "Transaction", job: NewJob) -> None:
        held, quota = store.jobs.holdings(job.owner), self._options.storage_per_key_bytes
        check_room_for_job(held, job.input_bytes, quota, is_batch=job.kind == "batch")
        store.jobs.begin(job)

    async def _add_file(self, job: NewJob, file: StoredFile) -> None:
        task: Task = "embedding" if job.endpoint == "/v1/embeddings" else "generation"
        models = _Models(self._registry, task)
        try:
            with tempfile.TemporaryFile() as copy:  # Its encoding shows only once it is read whole.
                await self._copy(file, copy)
                lines = read_lines(copy, job.endpoint, self._options.max_body_bytes)
                while page := await asyncio.to_thread(_next_page, lines):
                    await self._add_page(job.id, page, models)
        except OSError as error:
            raise NoRoomForUploadError(error) from None

    async def _copy(self, file: StoredFile, target: BinaryIO) -> None:
        async with aclosing(file_content(self._store, file)) as content:
            async for data in content:
                await asyncio.to_thread(target.write, data)

    async def _add_page(
        self, job_id: str, page: list[SoundLine | BadLine], models: "_Models"
    ) -> None:
        sound, refused = list[NewLine](), list[Result]()
        for line in page:
            found = await models.find(line.model) if isinstance(line, SoundLine) else line.error
            if isinstance(found, StokerError):
                entry = failed(line.number, line.custom_id, found, openai.error_body(found))
                refused.append(Result(LineKey(job_id, line.number), failed=True, entry=entry))
            elif isinstance(line, SoundLine):
                sound.append(NewLine(line.number, line.custom_id, found, line.rank, line.request))
        await self._store.write(lambda store: store.jobs.add(job_id, sound, refused))


class _Models:
    """Lines are stored under their model's id, so that only a server that has it takes them."""

    def __init__(self, registry: Registry, task: Task) -> None:
        self._registry = registry
        self._task = task
        self._found: dict[str | None, str | StokerError] = {}

    async def find(self, name: str | None) -> str | StokerError:
        if name not in self._found:
            if len(self._found) == _MOST_MODEL_NAMES:  # Each new name costs a look at the disk.
                return LineError(
                    "too_many_models", f"The file names more than {_MOST_MODEL_NAMES} models."
                )
            try:
                self._found[name] = (await self._registry.find(name, self._task)).source.id
            except StokerError as error:
                self._found[name] = error
        return self._found[name]


def _next_page(lines: Iterator[SoundLine | BadLine]) -> list[SoundLine | BadLine]:
    page, size = [], 0
    for line in lines:
        page.append(line)
        size += len(line.request) if isinstance(line, SoundLine) else 0
        if len(page) == _PAGE_LINES or size >= _PAGE_BYTES:
            break
    return page

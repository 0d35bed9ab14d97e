"""Files into the store and out of it, in short transactions that hold up nobody else."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import IO, TYPE_CHECKING

from stoker.core.errors import StokerError
from stoker.core.jobs import StoredFile
from stoker.dialects.wire import new_id
from stoker.server.jobs.quota import check_room_for_file
from stoker.server.store import Store, StoreError

if TYPE_CHECKING:
    from stoker.server.store.database import Transaction

_CHUNK_BYTES = 2**20
_UPLOAD_SECONDS = 3600


class FileNotStoredError(StokerError):
    status = 404
    code = "file_not_found"

    def __init__(self, file_id: str, param: str | None = None) -> None:
        super().__init__(
            f"There is no file {file_id[:100]!r}. It was deleted, has expired, or belongs to "
            "another key.",
            param=param,
        )


async def store_file(
    store: Store, owner: str, name: str, source: IO[bytes], *, kept_seconds: float, quota: int
) -> StoredFile:
    file_id, size = new_id("file-"), source.seek(0, 2)

    def begin(store: "Transaction") -> None:
        check_room_for_file(store.jobs.holdings(owner), size, quota)
        store.files.begin(owner, file_id, name, "batch", _UPLOAD_SECONDS)

    def add(position: int, data: bytes, store: "Transaction") -> None:
        check_room_for_file(store.jobs.holdings(owner), len(data), quota)  # Uploads may race.
        store.files.add(file_id, {position: data})

    try:
        await store.write(begin)
        source.seek(0)
        for position in count():
            if not (data := await asyncio.to_thread(source.read, _CHUNK_BYTES)):
                break
            await store.write(partial(add, position, data))
        return await store.write(lambda store: store.files.finish(file_id, kept_seconds))
    except BaseException:
        with suppress(StoreError):  # It expires otherwise.
            await store.write(lambda store: store.files.discard(file_id))
            await store.sweep()
        raise


async def file_content(store: Store, file: StoredFile) -> AsyncGenerator[bytes]:
    """Raises if the file is deleted meanwhile, so that a part never passes for the whole."""
    left, position = file.size, 0

    def read(store: "Transaction") -> tuple[bytes, int]:
        return store.files.read(file.id, position)

    while left:
        data, position = await store.read(read) or (b"", 0)
        if not data:
            raise FileNotStoredError(file.id)
        left -= len(data)
        yield data

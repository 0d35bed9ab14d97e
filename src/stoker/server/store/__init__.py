"""Stored responses, as the event loop sees them.

They are in PostgreSQL if a URL is given, and otherwise in a SQLite file. Until one is stored there
is no such file, and SQLAlchemy is not imported.
"""

import asyncio
import logging
import os
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from stoker.server.store.records import Stored, StoreError

if TYPE_CHECKING:
    from sqlalchemy import URL

    from stoker.server.store.database import Database

__all__ = ["ResponseStore", "StoreError", "Stored"]

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")
_DAY_SECONDS = 86400
_SWEEP_SECONDS = 600
_READERS = 2


class ResponseStore:
    """A response is visible only to its owner, and only until it expires."""

    def __init__(self, folder: Path, retention_days: float, url: str | None = None) -> None:
        self._path = folder / "responses.sqlite3"
        self._url: URL | None = None
        if url:
            from stoker.server.store.postgres import read_url

            self._url = read_url(url)
        self._retention_seconds = retention_days * _DAY_SECONDS
        # Writes are serialised anyway. One that waits for another server's must not hold up reads.
        self._writer = ThreadPoolExecutor(1, "store-writer")
        self._readers = ThreadPoolExecutor(_READERS, "store-reader")
        self._opening = threading.Lock()
        self._database: Database | None = None

    async def check(self) -> None:
        """Raises now if nothing could be stored later, before a reply is made in vain."""
        await self._run(self._readers, lambda _: None, create=True)

    async def save(self, owner: str, stored: Stored) -> None:
        """Once this returns, the response survives a crash."""
        await self._run(self._writer, lambda database: database.save(owner, stored), create=True)

    async def load(self, owner: str, response_id: str, *, with_input: bool) -> Stored | None:
        return await self._run(
            self._readers, lambda database: database.load(owner, response_id, with_input=with_input)
        )

    async def delete(self, owner: str, response_id: str) -> bool:
        return bool(
            await self._run(self._writer, lambda database: database.delete(owner, response_id))
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Erases expired responses as time passes, and closes the database at the end."""
        sweeping = asyncio.create_task(self._sweep())
        try:
            yield
        finally:
            sweeping.cancel()
            for finish in (self._readers.shutdown, self._writer.shutdown, self._close):
                await asyncio.to_thread(finish)

    async def _sweep(self) -> None:
        if self._url:
            with suppress(StoreError):  # A wrong URL is logged now, and other routes still work.
                await self.check()
        while True:
            await asyncio.sleep(min(max(self._retention_seconds, 1), _SWEEP_SECONDS))
            with suppress(StoreError):
                while await self._run(self._writer, lambda database: database.sweep()):
                    pass

    async def _run(
        self, threads: Executor, work: "Callable[[Database], _Result]", *, create: bool = False
    ) -> _Result | None:
        """None if there is no file, and `create` does not ask for one."""

        def run() -> _Result | None:
            try:
                with self._opening:
                    database = self._database or self._open(create=create)
                return work(database) if database else None
            except StoreError as error:
                log.warning("%s: %s", "--store-url" if self._url else self._path, error)
                self._close()  # The next call starts afresh, in case the fault has been mended.
                raise

        return await asyncio.wrap_future(threads.submit(run))

    def _open(self, *, create: bool) -> "Database | None":
        if not (create or self._url or os.path.exists(self._path)):  # noqa: PTH110  # Never raises.
            return None
        from stoker.server.store.database import Database, sqlite_engine
        from stoker.server.store.postgres import postgres_engine

        engine = postgres_engine(self._url) if self._url else sqlite_engine(self._path)
        with ExitStack() as failing:
            database = failing.enter_context(closing(Database(engine, self._retention_seconds)))
            database.prepare()
            database.sweep()
            failing.pop_all()
        self._database = database
        return database

    def _close(self) -> None:
        with self._opening:
            if self._database:
                self._database.close()
                self._database = None

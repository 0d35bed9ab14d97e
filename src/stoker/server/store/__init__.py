"""Stored responses, files and jobs, as the event loop sees them.

They are in PostgreSQL if a URL is given, and otherwise in a SQLite file. Until something is stored
there is no such file, and SQLAlchemy is not imported.
"""

import asyncio
import logging
import os
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar, cast

from stoker.server.store.records import Stored, StoreError

if TYPE_CHECKING:
    from sqlalchemy import URL

    from stoker.server.store.database import Database, Transaction

__all__ = ["Store", "StoreError", "Stored"]

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")
Work: TypeAlias = Callable[["Transaction"], _Result]

_DAY_SECONDS = 86400
_SWEEP_SECONDS = 600
_READERS = 2


class Store:
    """Each call runs its work as one transaction, in a thread."""

    def __init__(
        self, folder: Path, response_retention_days: float, url: str | None = None
    ) -> None:
        self._path = folder / "responses.sqlite3"
        self._url: URL | None = None
        if url:
            from stoker.server.store.postgres import read_url

            self._url = read_url(url)
        self._retention_seconds = response_retention_days * _DAY_SECONDS
        # Writes are serialised anyway. One that waits for another server's must not hold up reads.
        self._writer = ThreadPoolExecutor(1, "store-writer")
        self._readers = ThreadPoolExecutor(_READERS, "store-reader")
        self._opening = threading.Lock()
        self._database: Database | None = None
        self._last_fault = ""

    async def check(self) -> None:
        """Raises now if nothing could be stored later, before a reply is made in vain."""
        await self._run(self._readers, lambda _: None, create=True)

    async def read(self, work: Work[_Result]) -> _Result | None:
        """None if nothing has ever been stored."""
        return await self._run(self._readers, work, create=False)

    async def change(self, work: Work[_Result]) -> _Result | None:
        """Like `write`, but None if nothing has ever been stored."""
        return await self._run(self._writer, work, create=False)

    async def write(self, work: Work[_Result]) -> _Result:
        """Once this returns, what was written survives a crash."""
        return cast(_Result, await self._run(self._writer, work, create=True))

    async def sweep(self) -> None:
        """Erases what has expired or was deleted, in short steps. A fault leaves it for later."""
        with suppress(StoreError):
            while await self.change(lambda store: store.sweep()):
                pass

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Erases what expires as time passes, and closes the database at the end."""
        sweeping = asyncio.create_task(self._keep_sweeping())
        try:
            yield
        finally:
            sweeping.cancel()
            for finish in (self._readers.shutdown, self._writer.shutdown, self._close):
                await asyncio.to_thread(finish)

    async def _keep_sweeping(self) -> None:
        while True:
            await self.sweep()  # A wrong URL is logged now, and other routes still work.
            await asyncio.sleep(min(max(self._retention_seconds, 1), _SWEEP_SECONDS))

    async def _run(self, threads: Executor, work: Work[_Result], *, create: bool) -> _Result | None:
        def run() -> _Result | None:
            try:
                with self._opening:
                    database = self._database or self._open(create=create)
                if database is None:
                    return None
                with database.transaction(only_reads=threads is self._readers) as transaction:
                    result = work(transaction)
            except StoreError as error:
                self._report(str(error))
                self._close()  # The next call starts afresh, in case the fault has been mended.
                raise
            if threads is self._writer:
                self._last_fault = ""
            return result

        return await asyncio.wrap_future(threads.submit(run))

    def _report(self, fault: str) -> None:
        """Once, as jobs try again every few seconds."""
        if fault != self._last_fault:
            log.warning("%s: %s", "--store-url" if self._url else self._path, fault)
        self._last_fault = fault

    def _open(self, *, create: bool) -> "Database | None":
        if not (create or self._url or os.path.exists(self._path)):  # noqa: PTH110  # Never raises.
            return None
        from stoker.server.store.database import Database, sqlite_engine
        from stoker.server.store.postgres import postgres_engine

        engine = postgres_engine(self._url) if self._url else sqlite_engine(self._path)
        with ExitStack() as failing:
            database = failing.enter_context(closing(Database(engine, self._retention_seconds)))
            database.prepare()
            failing.pop_all()
        self._database = database
        return database

    def _close(self) -> None:
        with self._opening:
            if self._database:
                self._database.close()
                self._database = None

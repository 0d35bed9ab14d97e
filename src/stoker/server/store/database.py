"""The store in SQL. Everything here blocks."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError

from stoker.server.store.files import Files
from stoker.server.store.jobs import Jobs
from stoker.server.store.leases import Leases
from stoker.server.store.records import StoreError
from stoker.server.store.responses import Responses
from stoker.server.store.schema import VERSION, metadata, schema_version

_LOCK_PATIENCE_SECONDS = 30
_RESERVE_BYTES = 2**23
"""Left free for the journal. Without it, nothing could be erased from a file that fills a disk."""
_DISK_FULL = ("SQLITE_FULL", "53100")


def only_reads(connection: sql.Connection) -> bool:
    """Whether the transaction that is beginning needs only a snapshot, and no lock."""
    return bool(connection.get_execution_options().get("only_reads"))


def sqlite_engine(path: Path) -> sql.Engine:
    """With SQLite's default journal, a commit is on disk and a deletion leaves no copy behind."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    except OSError as error:
        raise StoreError(error.strerror or "the file cannot be made") from None
    engine = sql.create_engine(
        sql.URL.create("sqlite", database=str(path)),
        connect_args={"timeout": _LOCK_PATIENCE_SECONDS, "isolation_level": None},
        hide_parameters=True,
    )

    @sql.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA secure_delete = ON")

    @sql.event.listens_for(engine, "begin")
    def begin(connection: sql.Connection) -> None:
        # Servers may share the file, and a reader that turns into a writer would not wait.
        connection.exec_driver_sql("BEGIN" if only_reads(connection) else "BEGIN IMMEDIATE")
        if not only_reads(connection):
            _limit_growth(connection, path)

    return engine


def _limit_growth(connection: sql.Connection, path: Path) -> None:
    with suppress(OSError):
        if (disk := shutil.disk_usage(path)).total:  # Some file systems report nothing.
            size = path.stat().st_size + max(disk.free - _RESERVE_BYTES, 0)
            pages = size // connection.exec_driver_sql("PRAGMA page_size").scalar_one()
            connection.exec_driver_sql(f"PRAGMA max_page_count = {min(max(pages, 1), 2**31 - 1)}")


class Transaction:
    """All that is done through it happens, or none. Those that write take turns."""

    def __init__(self, connection: sql.Connection, retention_seconds: float) -> None:
        self.responses = Responses(connection, retention_seconds)
        self.files = Files(connection)
        self.jobs = Jobs(connection, self.files, self.responses)
        self.leases = Leases(connection, self.responses)

    def sweep(self) -> bool:
        """Deletes some of what has expired, and says whether more may be left."""
        return self.responses.sweep() or self.jobs.sweep() or self.files.sweep()


class Database:
    def __init__(self, engine: sql.Engine, retention_seconds: float) -> None:
        self._engine = engine
        self._retention_seconds = retention_seconds

    def prepare(self) -> None:
        """Makes the tables, or brings those of an earlier release up to date."""
        with self._connection(only_reads=False) as connection:
            is_new = not sql.inspect(connection).has_table(schema_version.name)
            found = None if is_new else connection.scalar(schema_version.select())
            if is_new or found == 1:
                metadata.create_all(connection)  # It leaves alone the tables that exist.
                connection.execute(schema_version.delete())
                connection.execute(schema_version.insert().values(version=VERSION))
            elif found != VERSION:
                raise StoreError(
                    f"it has schema version {found}, and this Stoker reads up to {VERSION}",
                    in_file=self._in_file,
                )

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def transaction(self, *, only_reads: bool = False) -> Iterator[Transaction]:
        with self._connection(only_reads=only_reads) as connection:
            yield Transaction(connection, self._retention_seconds)

    @property
    def _in_file(self) -> bool:
        return self._engine.name == "sqlite"

    @contextmanager
    def _connection(self, *, only_reads: bool) -> Iterator[sql.Connection]:
        try:
            with self._engine.connect() as connection:
                connection.execution_options(only_reads=only_reads)
                with connection.begin():
                    yield connection
        except DBAPIError as error:
            reason = str(error.orig).partition("\n")[0]
            code = getattr(error.orig, "sqlite_errorname" if self._in_file else "sqlstate", None)
            raise StoreError(reason, in_file=self._in_file, full=code in _DISK_FULL) from None

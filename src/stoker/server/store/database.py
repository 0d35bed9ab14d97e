"""Stored responses in SQL. Every call blocks, and is one transaction."""

import bisect
import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError

from stoker.core.requests import Json
from stoker.dialects.wire import encode_json
from stoker.server.store.records import Stored, StoreError
from stoker.server.store.schema import VERSION, items, metadata, responses, schema_version

_PREAMBLE = ("instructions", "tools")
_LOCK_PATIENCE_SECONDS = 30
_SWEEP_BATCH = 200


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

    return engine


class Database:
    def __init__(self, engine: sql.Engine, retention_seconds: float) -> None:
        self._engine = engine
        self._retention_seconds = retention_seconds

    def prepare(self) -> None:
        with self._transaction() as connection:
            if not sql.inspect(connection).has_table(schema_version.name):
                metadata.create_all(connection)
                connection.execute(schema_version.insert().values(version=VERSION))
            found = connection.scalar(schema_version.select())
        if found != VERSION:
            raise self._error(f"it has schema version {found}, and this Stoker reads {VERSION}")

    def close(self) -> None:
        self._engine.dispose()

    def save(self, owner: str, stored: Stored) -> None:
        body = dict(stored.response)
        conversation = [*stored.input, *body.pop("output")]
        preamble = {key: body.pop(key) for key in _PREAMBLE}
        with self._transaction() as connection:
            row = {
                "id": body["id"],
                "owner": owner,
                "stored_at": time.time(),
                "last_item": _write_chain(connection, owner, conversation),
                "input_count": len(stored.input),
                "preamble": _write_chain(connection, owner, [preamble]),
                "body": encode_json(body).decode(),
            }
            connection.execute(responses.insert(), row)

    def load(self, owner: str, response_id: str, *, with_input: bool) -> Stored | None:
        with self._transaction(only_reads=True) as connection:
            row = connection.execute(self._select(owner, response_id)).first()
            if row is None:
                return None
            start = 0 if with_input else row.input_count
            chain = _read_chain(connection, row.last_item, start)
            [preamble] = _read_chain(connection, row.preamble, 0)
        split = row.input_count - start
        return Stored(json.loads(row.body) | preamble | {"output": chain[split:]}, chain[:split])

    def delete(self, owner: str, response_id: str) -> bool:
        return self._delete(self._select(owner, response_id)) > 0

    def sweep(self) -> bool:
        """Deletes some expired responses, and says whether more may be left."""
        expired = responses.select().where(responses.c.stored_at < self._oldest())
        return self._delete(expired.limit(_SWEEP_BATCH)) == _SWEEP_BATCH

    def _delete(self, selection: "sql.Select[Any]") -> int:
        with self._transaction() as connection:
            rows = connection.execute(selection).all()
            for row in rows:
                connection.execute(responses.delete().where(responses.c.id == row.id))
                _release_chain(connection, row.last_item)
                _release_chain(connection, row.preamble)
        return len(rows)

    def _select(self, owner: str, response_id: str) -> "sql.Select[Any]":
        return responses.select().where(
            # No id holds a NUL, and PostgreSQL would refuse to look for one.
            responses.c.id == response_id if "\0" not in response_id else sql.false(),
            responses.c.owner == owner,
            responses.c.stored_at >= self._oldest(),
        )

    def _oldest(self) -> float:
        return time.time() - self._retention_seconds

    @contextmanager
    def _transaction(self, *, only_reads: bool = False) -> Iterator[sql.Connection]:
        try:
            with self._engine.connect() as connection:
                connection.execution_options(only_reads=only_reads)
                with connection.begin():
                    yield connection
        except DBAPIError as error:
            raise self._error(str(error.orig).partition("\n")[0]) from None

    def _error(self, reason: str) -> StoreError:
        return StoreError(reason, in_file=self._engine.name == "sqlite")


def _write_chain(connection: sql.Connection, owner: str, contents: Sequence[Json]) -> str | None:
    """Adds the part of a chain that is not there yet, and returns the id of its end."""
    rows: list[Json] = []
    last = None
    for position, value in enumerate(contents):
        content = encode_json(value)
        digest = hashlib.sha256(encode_json([owner, last]) + content).hexdigest()
        rows.append(
            {"id": digest, "parent": last, "position": position, "content": content.decode()}
        )
        last = digest

    def is_new(row: Json) -> bool:
        return not connection.scalar(sql.exists().where(items.c.id == row["id"]).select())

    if new := rows[bisect.bisect_left(rows, True, key=is_new) :]:
        connection.execute(items.insert(), new)
    return last


def _read_chain(connection: sql.Connection, last: str | None, start: int) -> list[Json]:
    wanted = items.select().where(items.c.position >= start)
    chain = wanted.where(items.c.id == last).cte(recursive=True)
    chain = chain.union_all(wanted.where(items.c.id == chain.c.parent))
    contents = connection.scalars(sql.select(chain.c.content).order_by(chain.c.position))
    return [json.loads(content) for content in contents]


def _release_chain(connection: sql.Connection, last: str | None) -> None:
    """Deletes from the end of a chain up to the first item that something else needs."""
    while last is not None:
        columns = (items.c.parent, responses.c.last_item, responses.c.preamble)
        needed = sql.or_(*(sql.exists().where(column == last) for column in columns))
        if connection.scalar(sql.select(needed)):
            return
        parent = connection.scalar(sql.select(items.c.parent).where(items.c.id == last))
        connection.execute(items.delete().where(items.c.id == last))
        last = parent

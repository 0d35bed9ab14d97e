"""Stored files, in numbered chunks. One is visible only to its owner, whole, until it expires."""

import time
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sql

from stoker.core.jobs import StoredFile
from stoker.server.store.paging import STEP_BYTES, STEP_ROWS, erase_some, how_many_fit, listed
from stoker.server.store.records import AbandonedError
from stoker.server.store.schema import chunks, files, owned

_LISTED_PAST_SECONDS = 3600
"""For so long after a file has gone, a listing can still go on from it."""


class Files:
    def __init__(self, connection: sql.Connection) -> None:
        self._connection = connection

    def begin(self, owner: str, file_id: str, name: str, purpose: str, seconds: float) -> None:
        """Unless it is finished in so many seconds, it is swept away."""
        now = time.time()
        row = {"id": file_id, "owner": owner, "name": name, "purpose": purpose}
        self._connection.execute(
            files.insert().values(size=0, whole=False, created_at=now, expires_at=now + seconds),
            row,
        )

    def add(self, file_id: str, by_position: Mapping[int, bytes]) -> None:
        """Chunks may come in any order, and their positions may have gaps."""
        if by_position:
            rows = [{"position": at, "data": data} for at, data in by_position.items()]
            self._connection.execute(chunks.insert().values(file_id=file_id), rows)
            self._update(file_id, size=files.c.size + sum(map(len, by_position.values())))

    def finish(self, file_id: str, kept_seconds: float) -> StoredFile:
        now = time.time()
        finishing = files.update().where(files.c.id == file_id, files.c.expires_at > now)
        finishing = finishing.values(whole=True, created_at=now, expires_at=now + kept_seconds)
        if not (row := self._connection.execute(finishing.returning(files)).first()):
            raise AbandonedError
        return _file(row)

    def find(self, owner: str, file_id: str) -> StoredFile | None:
        query = files.select().where(owned(files, owner, file_id), _visible())
        row = self._connection.execute(query).first()
        return _file(row) if row else None

    def page(
        self, owner: str, purpose: str | None, *, after: str, limit: int, newest_first: bool
    ) -> list[StoredFile] | None:
        """None if `after` is unknown."""
        wanted = _visible() & (files.c.purpose == purpose if purpose else sql.true())
        rows = listed(
            self._connection,
            files,
            owner,
            wanted,
            after=after,
            limit=limit,
            newest_first=newest_first,
        )
        return None if rows is None else [_file(row) for row in rows]

    def read(self, file_id: str, start: int) -> tuple[bytes, int]:
        """Some chunks from that position on, and the position to go on from. Empty at the end."""
        rest = (
            sql.select()
            .where(chunks.c.file_id == file_id, chunks.c.position >= start)
            .order_by(chunks.c.position)
        )
        sizes = rest.add_columns(sql.func.length(chunks.c.data)).limit(STEP_ROWS)
        count = how_many_fit(self._connection.scalars(sizes), STEP_BYTES)
        wanted = rest.add_columns(chunks.c.position, chunks.c.data).limit(count)
        rows = self._connection.execute(wanted).all()
        return b"".join(row.data for row in rows), rows[-1].position + 1 if rows else start

    def delete(self, owner: str, file_id: str) -> bool:
        """The sweep then erases its text."""
        if found := self.find(owner, file_id):
            self._update(file_id, name="", size=0, whole=False, expires_at=time.time())
        return found is not None

    def discard(self, file_id: str) -> None:
        """Leaves it to the sweep."""
        self._update(file_id, expires_at=0)

    def sweep(self) -> bool:
        """Erases a little of what has expired, and says whether more may be left."""
        now = time.time()
        its = sql.select(chunks.c.position).where(chunks.c.file_id == files.c.id)
        has_text = its.order_by(chunks.c.position).limit(1).scalar_subquery().is_not(None)
        expired = sql.select(files.c.id).where(files.c.expires_at <= now, has_text).limit(1)
        if file_id := self._connection.scalar(expired):
            which = chunks.c.file_id == file_id
            return erase_some(self._connection, which, chunks.c.position, chunks.c.data)
        forgotten = files.c.expires_at < now - _LISTED_PAST_SECONDS
        self._connection.execute(files.delete().where(forgotten))
        return False

    def held_by(self, owner: str) -> tuple[int, int]:
        """The number of an owner's files, and their bytes with those still being written."""
        totals = sql.select(sql.func.count().filter(files.c.whole), sql.func.sum(files.c.size))
        count, size = self._connection.execute(
            totals.where(files.c.owner == owner, files.c.expires_at >= time.time())
        ).one()
        return count, int(size or 0)

    def _update(self, file_id: str, **values: Any) -> None:
        self._connection.execute(files.update().where(files.c.id == file_id).values(values))


def _visible() -> sql.ColumnElement[bool]:
    return files.c.whole & (files.c.expires_at >= time.time())


def _file(row: "sql.Row[Any]") -> StoredFile:
    return StoredFile(row.id, row.name, row.purpose, row.size, row.created_at, row.expires_at)

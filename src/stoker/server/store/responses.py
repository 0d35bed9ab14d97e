"""Stored responses. One is visible only to its owner, and only until it expires."""

import bisect
import hashlib
import json
import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from stoker.core.requests import Json
from stoker.dialects.wire import encode_json
from stoker.server.store.records import Stored
from stoker.server.store.schema import items, owned, responses

_PREAMBLE = ("instructions", "tools")
_SWEEP_BATCH = 200


class Responses:
    def __init__(self, connection: sql.Connection, retention_seconds: float) -> None:
        self._connection = connection
        self._oldest = time.time() - retention_seconds

    def save(self, owner: str, stored: Stored) -> None:
        body = dict(stored.response)
        conversation = [*stored.input, *body.pop("output")]
        preamble = {key: body.pop(key) for key in _PREAMBLE}
        row = {
            "id": body["id"],
            "owner": owner,
            "stored_at": time.time(),
            "last_item": _write_chain(self._connection, owner, conversation),
            "input_count": len(stored.input),
            "preamble": _write_chain(self._connection, owner, [preamble]),
            "body": encode_json(body).decode(),
        }
        self._connection.execute(responses.insert(), row)

    def replace(self, owner: str, stored: Stored) -> None:
        self._delete(responses.select().where(owned(responses, owner, stored.response["id"])))
        self.save(owner, stored)

    def amend(self, response_id: str, fields: Json) -> None:
        """For fields other than its output, instructions and tools."""
        it = responses.c.id == response_id
        if body := self._connection.scalar(sql.select(responses.c.body).where(it)):
            amended = encode_json(json.loads(body) | fields).decode()
            self._connection.execute(responses.update().where(it).values(body=amended))

    def load(self, owner: str, response_id: str, *, with_input: bool) -> Stored | None:
        row = self._connection.execute(self._select(owner, response_id)).first()
        if row is None:
            return None
        start = 0 if with_input else row.input_count
        chain = _read_chain(self._connection, row.last_item, start)
        [preamble] = _read_chain(self._connection, row.preamble, 0)
        split = row.input_count - start
        return Stored(json.loads(row.body) | preamble | {"output": chain[split:]}, chain[:split])

    def delete(self, owner: str, response_id: str) -> bool:
        return self._delete(self._select(owner, response_id)) > 0

    def sweep(self) -> bool:
        """Deletes some that have expired, and says whether more may be left."""
        expired = responses.select().where(responses.c.stored_at < self._oldest)
        return self._delete(expired.limit(_SWEEP_BATCH)) == _SWEEP_BATCH

    def _delete(self, selection: "sql.Select[Any]") -> int:
        rows = self._connection.execute(selection).all()
        for row in rows:
            self._connection.execute(responses.delete().where(responses.c.id == row.id))
            _release_chain(self._connection, row.last_item)
            _release_chain(self._connection, row.preamble)
        return len(rows)

    def _select(self, owner: str, response_id: str) -> "sql.Select[Any]":
        return responses.select().where(
            owned(responses, owner, response_id), responses.c.stored_at >= self._oldest
        )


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

"""Reading and erasing rows a bounded number at a time."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import sqlalchemy as sql

from stoker.server.store.schema import owned

STEP_ROWS, STEP_BYTES = 1000, 2**20
"""A transaction holds up other writers, and SQLite's journal takes as much room as it erases."""


def listed(
    connection: sql.Connection,
    table: sql.Table,
    owner: str,
    *conditions: sql.ColumnElement[bool],
    after: str,
    limit: int,
    newest_first: bool,
) -> "list[sql.Row[Any]] | None":
    """An owner's rows by age. None if `after` is given, and is not one of them."""
    order = table.c.created_at, table.c.id
    query = table.select().where(table.c.owner == owner, *conditions)
    if after:
        last = connection.execute(sql.select(*order).where(owned(table, owner, after))).first()
        if last is None:
            return None
        place = sql.tuple_(*order)
        query = query.where(place < tuple(last) if newest_first else place > tuple(last))
    query = query.order_by(*(each.desc() if newest_first else each for each in order))
    return list(connection.execute(query.limit(limit)))


def erase_some(
    connection: sql.Connection,
    which: sql.ColumnElement[bool],
    position: sql.Column[int],
    data: sql.Column[bytes],
) -> bool:
    """Deletes the first few of these rows. False if there is none."""
    first = sql.select(position, sql.func.length(data)).where(which).order_by(position)
    if rows := connection.execute(first.limit(STEP_ROWS)).all():
        last, _ = rows[how_many_fit((size for _, size in rows), STEP_BYTES) - 1]
        connection.execute(position.table.delete().where(which, position <= last))
    return bool(rows)


def how_many_fit(sizes: Iterable[int], most_bytes: int) -> int:
    """The first always does, however large."""
    return sum(at == 0 or total <= most_bytes for at, total in enumerate(accumulate(sizes)))

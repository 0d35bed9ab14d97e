"""Reading rows a bounded number at a time."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import sqlalchemy as sql

from stoker.server.store.schema import owned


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


def how_many_fit(sizes: Iterable[int], most_bytes: int) -> int:
    """The first always does, however large."""
    return sum(at == 0 or total <= most_bytes for at, total in enumerate(accumulate(sizes)))

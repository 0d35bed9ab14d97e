"""Who runs which line. A lease that is not renewed lapses, and any server may take its line.

Leases only save work: `Jobs.finish` is what makes a result count once.
"""

import json
import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sql

from stoker.server.store.paging import STEP_BYTES, STEP_ROWS, how_many_fit
from stoker.server.store.records import Line, LineKey
from stoker.server.store.responses import Responses
from stoker.server.store.schema import jobs, leases, lines

_RUNNING_ORDER = (lines.c.model, lines.c.rank, lines.c.number)
"""That of an index, so a query for the first few reads no more."""
_ITS_LINE = (leases.c.job_id == lines.c.job_id) & (leases.c.number == lines.c.number)


class Leases:
    def __init__(self, connection: sql.Connection, responses: Responses) -> None:
        self._connection = connection
        self._responses = responses
        self._now = time.time()
        self._is_running = (jobs.c.status == "in_progress") & (jobs.c.deadline >= self._now)
        self._is_stopped = jobs.c.status.in_(["in_progress", "cancelling"]) & ~self._is_running
        self._is_free = ~sql.exists().where(_ITS_LINE, leases.c.expires_at >= self._now)

    def has_work(self, models: Collection[str]) -> bool:
        """Whether `take` or `leftovers` would give anything. It needs no lock."""
        wanted = self._is_stopped | (self._is_running & self._has_free_line(models))
        return self._connection.scalar(sql.select(jobs.c.id).where(wanted).limit(1)) is not None

    def models_wanted(self) -> set[str]:
        named = self._connection.scalars(sql.select(jobs.c.models).where(self._is_running))
        return {model for models in named for model in json.loads(models)}

    def renew(self, holder: str, running: Collection[LineKey], seconds: float) -> set[LineKey]:
        """Gives up the holder's other leases, and returns those that it still has."""
        its = leases.c.holder == holder
        held = sql.select(leases.c.job_id, leases.c.number).where(its)
        keys = {LineKey(*row) for row in self._connection.execute(held)}
        if dropped := keys.difference(running):
            pair = sql.tuple_(leases.c.job_id, leases.c.number)
            self._connection.execute(leases.delete().where(pair.in_(dropped)))
        self._connection.execute(leases.update().where(its).values(expires_at=self._now + seconds))
        return keys - dropped

    def take(
        self, holder: str, models: Collection[str], count: int, most_bytes: int, seconds: float
    ) -> list[Line]:
        """Leases free lines, all for one of the models. The owner with the fewest goes first."""
        self._connection.execute(leases.delete().where(leases.c.expires_at < self._now))
        taken: list[Line] = []
        waiting, held = self._waiting(models), self._held_by_owner()
        while waiting and len(taken) < count and most_bytes > 0:
            waiting.remove(job := min(waiting, key=lambda each: held[each.owner]))
            if found := self._next_lines(job, models, count - len(taken), most_bytes):
                self._lease(job, found, holder, seconds)
                taken += found
                held[job.owner] += len(found)
                most_bytes -= sum(len(line.request) for line in found)
                models = [found[0].model]
        return taken

    def leftovers(self) -> tuple[list[Line], bool]:
        """Some lines, less their requests, of a job that is stopped, and whether it was cancelled.

        Otherwise it is past its deadline.
        """
        job = self._connection.execute(jobs.select().where(self._is_stopped).limit(1)).first()
        if job is None:
            return [], False
        size = sql.func.length(lines.c.request).label("size")
        query = sql.select(lines.c.number, lines.c.custom_id, lines.c.model, size)
        query = query.where(lines.c.job_id == job.id).order_by(lines.c.number).limit(STEP_ROWS)
        rows = self._connection.execute(query).all()
        count = how_many_fit((row.size for row in rows), STEP_BYTES)
        return [_line(job, row, b"") for row in rows[:count]], job.status == "cancelling"

    def _has_free_line(self, models: Collection[str]) -> sql.ColumnElement[bool]:
        """Not EXISTS, which PostgreSQL may turn into a join over every line."""
        return self._first_model(jobs.c.id, models).scalar_subquery().is_not(None)

    def _first_model(
        self, job_id: str | sql.ColumnElement[str], models: Collection[str]
    ) -> "sql.Select[Any]":
        """Of those for which the job has a free line."""
        wanted = (lines.c.job_id == job_id) & lines.c.model.in_(models) & self._is_free
        return sql.select(lines.c.model).where(wanted).order_by(*_RUNNING_ORDER).limit(1)

    def _held_by_owner(self) -> Counter[str]:
        owners = sql.select(jobs.c.owner).join(leases, leases.c.job_id == jobs.c.id)
        return Counter(self._connection.scalars(owners))

    def _waiting(self, models: Collection[str]) -> "list[sql.Row[Any]]":
        """Background responses first. Then owners take turns, and so do each owner's batches."""
        names = ("id", "owner", "kind", "endpoint", "served_at", "created_at")
        query = sql.select(*jobs.c[names]).where(self._is_running, self._has_free_line(models))
        waiting = self._connection.execute(query.order_by(jobs.c.served_at)).all()
        last_served = {job.owner: job.served_at for job in waiting}
        return sorted(
            waiting,
            key=lambda job: (
                job.kind == "batch",
                last_served[job.owner],
                job.served_at,
                job.created_at,
            ),
        )

    def _next_lines(
        self, job: "sql.Row[Any]", models: Collection[str], count: int, most_bytes: int
    ) -> list[Line]:
        model = self._connection.scalar(self._first_model(job.id, models))
        if model is None:
            return []
        free = sql.select().select_from(lines).where(lines.c.job_id == job.id, self._is_free)
        ranked = free.where(lines.c.model == model).order_by(*_RUNNING_ORDER)
        sizes = ranked.add_columns(sql.func.length(lines.c.request)).limit(count)
        count = how_many_fit(self._connection.scalars(sizes), most_bytes)
        rows = self._connection.execute(ranked.add_columns(lines).limit(count))
        return [_line(job, row, row.request) for row in rows]

    def _lease(
        self, job: "sql.Row[Any]", taken: Sequence[Line], holder: str, seconds: float
    ) -> None:
        leasing = leases.insert().values(holder=holder, expires_at=self._now + seconds)
        self._connection.execute(leasing, [line.key._asdict() for line in taken])
        self._connection.execute(
            jobs.update().where(jobs.c.id == job.id).values(served_at=self._now)
        )
        if job.kind == "response":
            self._responses.amend(job.id, {"status": "in_progress"})


def _line(job: "sql.Row[Any]", row: "sql.Row[*tuple[Any, ...]]", request: bytes) -> Line:
    key, custom_id = LineKey(job.id, row.number), json.loads(row.custom_id)
    return Line(key, job.owner, job.kind, job.endpoint, custom_id, row.model, request)

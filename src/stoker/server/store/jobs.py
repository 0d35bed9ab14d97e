"""Jobs, from their first line to their last result.

    validating ─▶ in_progress ─▶ completed, or expired if it ends late and a line has failed
                       └──────▶ cancelling ─▶ cancelled

Invariants:
- A result counts only if its line is still there, and takes that line's place. So whoever computes
  a line, and however often, it has exactly one.
- A job ends in the transaction that takes its last line. A background response's job is then gone.
- A job that has started is not swept before it has ended, however long no server runs.
"""

import json
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from itertools import groupby
from typing import Any

import sqlalchemy as sql

from stoker.core.events import Usage
from stoker.core.jobs import UNFINISHED, Batch
from stoker.dialects.wire import new_id
from stoker.server.store.files import Files
from stoker.server.store.paging import erase_some, listed
from stoker.server.store.records import AbandonedError, Holdings, NewJob, NewLine, Result
from stoker.server.store.responses import Responses
from stoker.server.store.schema import jobs, lines, owned

_VALIDATION_SECONDS = 3600
"""A job that is still being read after this long was left by a server that died."""
_MANY_LINES = 1000
_TOKENS = [each.name for each in fields(Usage)]


class Jobs:
    def __init__(self, connection: sql.Connection, files: Files, responses: Responses) -> None:
        self._connection = connection
        self._files = files
        self._responses = responses

    def begin(self, job: NewJob) -> None:
        """Nobody sees it, and none of its lines is run, until `start`."""
        now, row = time.time(), asdict(job)
        window = row.pop("window_seconds")
        for name in ("output", "error") if job.kind == "batch" else ():
            file_id = row[f"{name}_file_id"] = new_id("file-")
            self._files.begin(
                job.owner, file_id, f"{job.id}_{name}.jsonl", "batch_output", math.inf
            )
        row |= {
            "status": "validating",
            "settings": json.dumps(job.settings),
            "created_at": now,
            "deadline": now + window,
            "expires_at": now + _VALIDATION_SECONDS,
        }
        self._connection.execute(jobs.insert(), row)

    def add(self, job_id: str, sound: Sequence[NewLine], refused: Sequence[Result] = ()) -> None:
        if sound:
            rows = [asdict(line) | {"custom_id": json.dumps(line.custom_id)} for line in sound]
            self._connection.execute(lines.insert().values(job_id=job_id), rows)
        self._update(job_id, total=jobs.c.total + len(sound) + len(refused))
        self._record(self._row(job_id), refused)

    def start(self, job_id: str) -> Batch:
        if self._row(job_id).expires_at < time.time():  # The sweep may have had some of its lines.
            raise AbandonedError
        models = sql.select(lines.c.model).where(lines.c.job_id == job_id).distinct()
        self._update(
            job_id,
            status="in_progress",
            started_at=time.time(),
            models=json.dumps(sorted(self._connection.scalars(models))),
            expires_at=math.inf,
        )
        self._end_if_done(job_id)
        batch = _batch(self._row(job_id))
        if batch.total >= _MANY_LINES and self._connection.dialect.name == "postgresql":
            # Its planner would take the job for a small one, and read all of it in every round.
            self._connection.exec_driver_sql("ANALYZE lines (job_id, number, model)")
        return batch

    def finish(self, results: Iterable[Result]) -> list[str]:
        """Returns the ids of the jobs that this ends."""
        ended = []
        in_order = sorted(results, key=lambda result: result.key)
        for job_id, group in groupby(in_order, key=lambda result: result.key.job_id):
            by_number = {result.key.number: result for result in group}
            taking = lines.delete().where(lines.c.job_id == job_id, lines.c.number.in_(by_number))
            if taken := self._connection.scalars(taking.returning(lines.c.number)).all():
                self._record(self._row(job_id), [by_number[number] for number in taken])
                if self._end_if_done(job_id):
                    ended.append(job_id)
        return ended

    def find(self, owner: str, batch_id: str) -> Batch | None:
        query = jobs.select().where(owned(jobs, owner, batch_id), _visible_batch())
        row = self._connection.execute(query).first()
        return _batch(row) if row else None

    def page(self, owner: str, *, after: str, limit: int) -> list[Batch] | None:
        """Newest first. None if `after` is unknown."""
        rows = listed(
            self._connection,
            jobs,
            owner,
            _visible_batch(),
            after=after,
            limit=limit,
            newest_first=True,
        )
        return None if rows is None else [_batch(row) for row in rows]

    def cancel(self, owner: str, batch_id: str) -> Batch | None:
        """Only a batch in progress changes. A runner then fails the lines that it has left."""
        running = owned(jobs, owner, batch_id) & _visible_batch() & (jobs.c.status == "in_progress")
        self._connection.execute(
            jobs.update().where(running).values(status="cancelling", cancelling_at=time.time())
        )
        return self.find(owner, batch_id)

    def abandon(self, job_id: str) -> None:
        """For one that its owner was never told of. It is left to the sweep."""
        self._update(job_id, status="validating", expires_at=0)

    def discard(self, owner: str, job_id: str) -> bool:
        """The files of a batch that has ended are their owner's, and stay."""
        row = self._connection.execute(jobs.select().where(owned(jobs, owner, job_id))).first()
        if row and row.status in UNFINISHED:
            for file_id in filter(None, (row.output_file_id, row.error_file_id)):
                self._files.discard(file_id)
        if row:
            self._connection.execute(jobs.delete().where(jobs.c.id == job_id))
        return row is not None

    def sweep(self) -> bool:
        """Erases a little of what has expired, and says whether more may be left."""
        expired = sql.select(jobs.c.owner, jobs.c.id).where(jobs.c.expires_at < time.time())
        row = self._connection.execute(expired.limit(1)).first()
        return row is not None and (
            erase_some(self._connection, lines.c.job_id == row.id, lines.c.number, lines.c.request)
            or self.discard(row.owner, row.id)
        )

    def holdings(self, owner: str) -> Holdings:
        """An unfinished job holds a copy of its input."""
        unfinished = jobs.c.status.in_(UNFINISHED)
        totals = sql.select(
            sql.func.count().filter(jobs.c.kind == "batch"),
            sql.func.count().filter(unfinished),
            sql.func.sum(jobs.c.input_bytes).filter(unfinished),
        ).where(jobs.c.owner == owner, jobs.c.expires_at >= time.time())
        batches, unfinished_jobs, copied = self._connection.execute(totals).one()
        files, size = self._files.held_by(owner)
        return Holdings(files, batches, unfinished_jobs, size + int(copied or 0))

    def _record(self, job: "sql.Row[Any]", results: Sequence[Result]) -> None:
        for result in results:
            if result.stored:
                self._responses.replace(job.owner, result.stored)
            if result.amendment:
                self._responses.amend(job.id, result.amendment)
        if job.kind == "batch":
            for file_id, failed in ((job.output_file_id, False), (job.error_file_id, True)):
                entries = {each.key.number: each.entry for each in results if each.failed is failed}
                self._files.add(file_id, entries)
        failures = sum(result.failed for result in results)
        added = {"completed": len(results) - failures, "failed": failures}
        for name in _TOKENS:
            added[name] = sum(getattr(each.usage, name) for each in results if each.usage)
        self._update(job.id, **{name: jobs.c[name] + count for name, count in added.items()})

    def _end_if_done(self, job_id: str) -> bool:
        job, now = self._row(job_id), time.time()
        if job.completed + job.failed < job.total:
            return False
        if job.kind == "response":
            return self.discard(job.owner, job_id)
        for file_id, count in (
            (job.output_file_id, job.completed),
            (job.error_file_id, job.failed),
        ):
            if count:
                self._files.finish(file_id, job.kept_seconds)
            else:
                self._files.discard(file_id)
        is_late = job.failed and now > job.deadline
        status = "cancelled" if job.cancelling_at else "expired" if is_late else "completed"
        self._update(job_id, status=status, ended_at=now, expires_at=now + job.kept_seconds)
        return True

    def _row(self, job_id: str) -> "sql.Row[Any]":
        return self._connection.execute(jobs.select().where(jobs.c.id == job_id)).one()

    def _update(self, job_id: str, **values: Any) -> None:
        self._connection.execute(jobs.update().where(jobs.c.id == job_id).values(values))


def _visible_batch() -> sql.ColumnElement[bool]:
    is_read = jobs.c.status != "validating"
    return (jobs.c.kind == "batch") & is_read & (jobs.c.expires_at >= time.time())


def _batch(row: "sql.Row[Any]") -> Batch:
    return Batch(
        id=row.id,
        endpoint=row.endpoint,
        status=row.status,
        settings=json.loads(row.settings),
        models=json.loads(row.models),
        total=row.total,
        completed=row.completed,
        failed=row.failed,
        usage=Usage(*(getattr(row, name) for name in _TOKENS)),
        created_at=row.created_at,
        deadline=row.deadline,
        started_at=row.started_at,
        cancelling_at=row.cancelling_at,
        ended_at=row.ended_at,
        output_file_id=row.output_file_id if row.ended_at and row.completed else None,
        error_file_id=row.error_file_id if row.ended_at and row.failed else None,
    )

"""A job's memory: every line of the input, with its result once it has one.

Each change is one SQLite transaction, so a crash or a full disk leaves the state before it.
A result is written once, and never replaced.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from stoker.cli.batch.task import Line, failed_result
from stoker.core.errors import StokerError
from stoker.core.requests import Json

_VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE lines (
    number INTEGER PRIMARY KEY,
    endpoint TEXT,
    custom_id TEXT UNIQUE,
    failed BOOLEAN,
    fields TEXT,
    result TEXT
);
CREATE INDEX unfinished ON lines (number) WHERE result IS NULL;
CREATE TABLE state (name TEXT PRIMARY KEY, value TEXT);
PRAGMA user_version = {_VERSION};
COMMIT;
"""


class Pending(NamedTuple):
    """Lines that may be on a server. It is noted before they are sent, so none is lost track of."""

    tag: str
    """What their file and their batch are labelled with."""
    url: str | None
    """None for the job's own server."""
    is_stale: bool = False
    """Whether the job has since begun again, so that their results are not wanted."""


class Ledger:
    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path)
        try:
            version = self._one("PRAGMA user_version")
            if version == 0:
                self._database.executescript(_SCHEMA)
            elif version != _VERSION:
                raise StokerError(f"{path} is a later Stoker's. Use that, or delete its folder.")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._database.close()

    @property
    def recipe(self) -> Json:
        return self._state("recipe")

    @recipe.setter
    def recipe(self, recipe: Json) -> None:
        with self._database:
            self._set_state("recipe", recipe)

    @property
    def pending(self) -> Pending | None:
        return Pending(**found) if (found := self._state("pending")) else None

    @pending.setter
    def pending(self, pending: Pending | None) -> None:
        with self._database:
            self._set_state("pending", pending._asdict() if pending else {})

    @property
    def has_work(self) -> bool:
        """Whether beginning again could throw away anything that was computed."""
        pending = self.pending
        return bool(self._state("progress") or (pending and not pending.is_stale))

    @property
    def total(self) -> int:
        return self._one("SELECT count(*) FROM lines")

    @property
    def left(self) -> int:
        return self._one("SELECT count(*) FROM lines WHERE result IS NULL")

    @property
    def failed(self) -> int:
        return self._one("SELECT sum(failed) FROM lines")

    def begin(self, recipe: Json, lines: Iterable[Line]) -> None:
        """Forgets all earlier lines and results."""
        with self._database:
            self._database.execute("DELETE FROM lines")
            self._set_state("progress", {})
            self._set_state("recipe", recipe)
            if pending := self.pending:
                self._set_state("pending", pending._replace(is_stale=True)._asdict())
            for line in lines:
                self._add(line)

    def unfinished(self) -> Iterator[tuple[int, str, Json]]:
        """The number, endpoint and fields of each line that has no result."""
        query = "SELECT number, endpoint, fields FROM lines WHERE result IS NULL ORDER BY number"
        for number, endpoint, fields in self._database.execute(query):
            yield number, endpoint, json.loads(fields)

    def record(self, results: Iterable[tuple[int, Json]]) -> None:
        with self._database:
            changed = self._database.executemany(
                "UPDATE lines SET failed = ?, result = ? WHERE number = ? AND result IS NULL",
                ((bool(each["error"]), json.dumps(each), number) for number, each in results),
            )
            if changed.rowcount > 0:
                self._set_state("progress", {"made": True})

    def results(self) -> Iterator[tuple[int, Json, Json]]:
        """The number, fields and result of each line, once all have one."""
        query = "SELECT number, fields, result FROM lines ORDER BY number"
        for number, fields, result in self._database.execute(query):
            yield number, json.loads(fields), json.loads(result)

    def _add(self, line: Line) -> None:
        number, fields, fault = line.record
        custom_id = None if line.custom_id is None else json.dumps(line.custom_id)
        result = failed_result(line.code, fault) if fault else None
        if first := self._one("SELECT max(number) FROM lines WHERE custom_id = ?", custom_id):
            message = f"Its custom_id is that of line {first}. Give each line its own."
            custom_id, result = None, failed_result("duplicate_custom_id", message)
        texts = json.dumps(fields), result and json.dumps(result)
        values = number, line.endpoint, custom_id, bool(result), *texts
        self._database.execute("INSERT INTO lines VALUES (?, ?, ?, ?, ?, ?)", values)

    def _one(self, query: str, *values: object) -> int:
        return int(self._database.execute(query, values).fetchone()[0] or 0)

    def _state(self, name: str) -> Json:
        row = self._database.execute("SELECT value FROM state WHERE name = ?", [name]).fetchone()
        return dict(json.loads(row[0])) if row else {}

    def _set_state(self, name: str, value: Json) -> None:
        self._database.execute("REPLACE INTO state VALUES (?, ?)", (name, json.dumps(value)))

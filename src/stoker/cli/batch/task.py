"""What the two kinds of input have in common: each line becomes a request, and then a row."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

from stoker.cli.batch.records import Record
from stoker.core.requests import Json

ModelIds = Mapping[str | None, str]
"""The server's id for each name that was asked for. That of `None` is its default."""


class Line(NamedTuple):
    record: Record
    endpoint: str = ""
    custom_id: str | int | None = None
    code: str = "invalid_record"
    """That of the error, if the record has a fault."""


class Outcome(NamedTuple):
    row: Json
    failure: str | None


class Task(Protocol):
    models: list[str]
    """Those that the lines need. With none, the server's first language model is used."""
    recipe: Json
    """All but the model that the results depend on, under the names that a user knows it by."""
    columns: list[str]

    def lines(self) -> Iterator[Line]: ...

    def request(self, fields: Json, ids: ModelIds) -> Json:
        """A line of OpenAI's batch input, which the runner gives its `custom_id`."""

    def trial(self, ids: ModelIds) -> Json | None:
        """A request that has only what all lines share, so that its refusal stands for theirs."""

    def outcome(self, line: int, fields: Json, result: Json) -> Outcome:
        """`result` is a line of OpenAI's batch output."""


def failed_result(code: str, message: str) -> Json:
    return {"response": None, "error": {"code": code, "message": message}}


def digest(records: Iterable[Record]) -> str:
    """Of what was read, so that saving the file in another encoding is no change."""
    total = hashlib.sha256()
    for record in records:
        total.update(json.dumps([record.line, record.fields, bool(record.fault)]).encode())
    return total.hexdigest()

"""The task for OpenAI's batch input: each line is a request already, and its result is the row."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import get_args

from stoker.cli.batch.records import Record, Records
from stoker.cli.batch.task import Line, ModelIds, Outcome, digest
from stoker.core.requests import Json
from stoker.dialects.batches.batches import Endpoint, as_endpoint
from stoker.dialects.batches.lines import LineError, body_of, custom_id_of

_ENDPOINTS = get_args(Endpoint)
_SAMPLED_LINES = 100
_MOST_MODELS = 16
"""That are looked for. A file that names more has mistakes in it, and each search takes time."""


def are_requests(records: Records) -> bool:
    return any(
        isinstance(fields.get("body"), dict)
        and ("custom_id" in fields or fields.get("url") in _ENDPOINTS)
        for _, fields, _ in islice(records, _SAMPLED_LINES)
    )


class Requests:
    def __init__(self, records: Records, model: str | None) -> None:
        """`model` takes the place of each line's own."""
        self._records = records
        self._model = model
        self.columns = ["id", "custom_id", "line", "error", "response"]
        self.recipe: Json = {"the input": digest(records)}
        self.models = [model] if model else self._named_models()

    def lines(self) -> Iterator[Line]:
        return map(_line, self._records)

    def request(self, fields: Json, ids: ModelIds) -> Json:
        name = self._model or fields["body"].get("model")
        return fields | {"body": fields["body"] | {"model": ids[name]}} if name in ids else fields

    def trial(self, ids: ModelIds) -> None:
        """Each line has its own parameters."""

    def outcome(self, line: int, fields: Json, result: Json) -> Outcome:
        ours = {"custom_id": fields.get("custom_id"), "line": line}
        row = dict.fromkeys(self.columns) | {"id": f"batch_req_line_{line}"} | result | ours
        if error := result["error"]:
            row["error"] = error | {"message": f"Line {line}: {error['message']}"}
        return Outcome(row, error["message"] if error else None)

    def _named_models(self) -> list[str]:
        bodies = (line.record.fields["body"] for line in self.lines() if not line.record.fault)
        counts = Counter(body["model"] for body in bodies if body.get("model"))
        return [name for name, _ in counts.most_common(_MOST_MODELS)]


def _line(record: Record) -> Line:
    """Checked by the server's own rules, but here, as the file may be split into batches."""
    if record.fault:
        return Line(record, code="invalid_json")
    try:
        endpoint = as_endpoint(record.fields.get("url"))
        if endpoint not in _ENDPOINTS:
            raise LineError("invalid_url", f"url should be one of {', '.join(_ENDPOINTS)}.")
        body_of(record.fields, endpoint)
        return Line(record, endpoint, custom_id_of(record.fields))
    except LineError as error:
        return Line(record._replace(fault=str(error)), code=error.code)

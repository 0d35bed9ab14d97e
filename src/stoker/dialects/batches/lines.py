"""One line of a batch's input file, and the line of its output or error file that answers it."""

from collections.abc import Iterable

from stoker.core.errors import InvalidRequestError, StokerError
from stoker.core.requests import Json
from stoker.dialects.batches.batches import as_endpoint
from stoker.dialects.wire import json_line, new_id

CustomId = str | int

_KEYS = ("custom_id", "method", "url", "body")
_LONGEST_ID = 1000
_MOST_IGNORED = 100


class LineError(InvalidRequestError):
    """The line holds no request that could be sent."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def custom_id_of(line: Json) -> CustomId:
    given = line.get("custom_id")
    if not isinstance(given, CustomId) or isinstance(given, bool) or given == "":
        raise LineError(
            "missing_custom_id", "The line needs a custom_id: a text that no other line has."
        )
    if len(str(given)) > _LONGEST_ID:
        raise LineError("invalid_custom_id", f"custom_id is over {_LONGEST_ID:,} characters long.")
    return given


def body_of(line: Json, endpoint: str) -> Json:
    """`method` and `url` can have only one value, and so may be left out."""
    if str(line.get("method") or "POST").strip().upper() != "POST":
        raise LineError("invalid_method", "method should be POST.")
    if as_endpoint(url := line.get("url") or endpoint) != endpoint:
        raise LineError(
            "mismatched_url",
            f"url is {str(url)[:100]!r}, but the batch's endpoint is {endpoint}. Make a batch for "
            "each endpoint.",
        )
    body = line.get("body")
    if not isinstance(body, dict):
        raise LineError("missing_body", "The line needs a body: the request, as a JSON object.")
    if not isinstance(body.get("model"), str | None):
        raise LineError("invalid_request", "body.model should be a model's name.")
    return body


def unknown_keys(line: Json) -> list[str]:
    return [key for key in line if key not in _KEYS]


def answered(number: int, custom_id: CustomId | None, body: bytes, ignored: Iterable[str]) -> bytes:
    """`body` is JSON on one line, as a long list of vectors is best written only once."""
    response: Json = {"status_code": 200, "request_id": new_id("req_")}
    if names := [name[:100] for name in dict.fromkeys(ignored)]:
        response["ignored"] = names[:_MOST_IGNORED]
    entry = _entry(number, custom_id) | {"error": None, "response": response}
    return json_line(entry).removesuffix(b"}}") + b',"body":' + body + b"}}\n"


def failed(number: int, custom_id: CustomId | None, error: StokerError, body: Json) -> bytes:
    """`body` is what its route would have answered, had the request been sent."""
    response = {"status_code": error.status, "request_id": new_id("req_"), "body": body}
    outcome = {
        "error": {"code": error.code, "message": f"Line {number}: {error}"},
        "response": None if isinstance(error, LineError) else response,
    }
    return json_line(_entry(number, custom_id) | outcome) + b"\n"


def _entry(number: int, custom_id: CustomId | None) -> Json:
    return {"id": new_id("batch_req_"), "custom_id": custom_id, "line": number}

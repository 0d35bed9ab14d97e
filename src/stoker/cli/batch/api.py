"""The requests that a job makes of a server's Files and Batch APIs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any
from urllib.parse import quote, unquote

import httpx2

from stoker.cli.terminal.client import Client
from stoker.core.errors import InvalidRequestError, StokerError
from stoker.core.requests import Json

_TAG = "stoker_batch"
_WINDOW = "30d"
_TIMEOUT = httpx2.Timeout(600, connect=5)


class NotFoundError(StokerError):
    pass


class TooLargeError(StokerError):
    pass


class NoRoomError(StokerError):
    """The server's disk is full, or the key's share of it."""


class UnreachableError(StokerError):
    """It may be restarting."""


_ERRORS = {
    400: InvalidRequestError,
    404: NotFoundError,
    413: TooLargeError,
    507: NoRoomError,
    **dict.fromkeys((502, 503, 504), UnreachableError),
}


class BatchApi:
    def __init__(self, client: Client, *, is_own: bool) -> None:
        self._client = client
        self.url = None if is_own else client.url

    def model(self, name: str) -> Json:
        return self._ask("GET", f"/v1/models/{quote(name, safe='', errors='replace')}")

    def try_out(self, request: Json) -> list[str]:
        """Gives what would have no effect. It hangs up once admitted, so it costs no reply."""
        body = json.dumps(request["body"] | {"stream": True})
        with self._open("POST", request["url"], content=body) as reply:
            names = reply.headers.get("stoker-ignored", "").split(", ")
        return [unquote(name) for name in names if name]

    def submit(self, tag: str, endpoint: str, requests: IO[bytes]) -> Json:
        """Both the file and the batch bear the tag, so that they are found after any crash."""
        form = {"files": {"file": (_file_name(tag), requests)}, "data": {"purpose": "batch"}}
        file = self._ask("POST", "/v1/files", **form)
        body = {"input_file_id": file["id"], "endpoint": endpoint, "completion_window": _WINDOW}
        return self._ask("POST", "/v1/batches", json=body | {"metadata": {_TAG: tag}})

    def find(self, tag: str) -> Json | None:
        batches = self._every("/v1/batches")
        return next((each for each in batches if (each["metadata"] or {}).get(_TAG) == tag), None)

    def retrieve(self, batch: Json) -> Json:
        return self._ask("GET", f"/v1/batches/{batch['id']}")

    def cancel(self, batch: Json) -> Json:
        return self._ask("POST", f"/v1/batches/{batch['id']}/cancel")

    def results(self, batch: Json) -> Iterator[Json]:
        """Of a batch that has ended. A file that has been deleted has none."""
        for file in _result_files(batch):
            with suppress(NotFoundError), self._open("GET", f"/v1/files/{file}/content") as reply:
                yield from map(json.loads, _lines(reply.iter_bytes()))

    def remove(self, tag: str, batch: Json | None) -> None:
        """The batch goes last, as only it knows its files."""
        uploads = [each for each in self._every("/v1/files") if each["filename"] == _file_name(tag)]
        files = [each["id"] for each in uploads] + (_result_files(batch) if batch else [])
        paths = [f"/v1/files/{file}" for file in files]
        for path in paths + ([f"/v1/batches/{batch['id']}"] if batch else []):
            with suppress(NotFoundError):
                self._ask("DELETE", path)

    def _every(self, path: str) -> Iterator[Json]:
        query: Json = {"limit": 100}
        while True:
            page = self._ask("GET", path, params=query)
            yield from page["data"]
            if not page["has_more"]:
                return
            query["after"] = page["last_id"]

    def _ask(self, method: str, path: str, **content: Any) -> Json:
        with self._open(method, path, **content) as reply:
            return dict(json.loads(reply.read()))

    @contextmanager
    def _open(self, method: str, path: str, **content: Any) -> Iterator[httpx2.Response]:
        try:
            with self._client.http.stream(method, path, timeout=_TIMEOUT, **content) as reply:
                if not reply.is_success:
                    kind = _ERRORS.get(reply.status_code, StokerError)
                    raise kind(str(self._client.refusal(reply)))
                yield reply
        except httpx2.HTTPError as error:
            server = f"The server at {self.url}" if self.url else "The job's server"
            cause = str(error).rstrip(".") or type(error).__name__
            raise UnreachableError(f"{server} does not answer: {cause}.") from None


def _file_name(tag: str) -> str:
    return f"stoker-batch-{tag}.jsonl"


def _result_files(batch: Json) -> list[str]:
    return [batch[key] for key in ("output_file_id", "error_file_id") if batch[key]]


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """httpx's own would also split at U+2028 and its like, which JSON leaves as they are."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines

"""Takes a ledger's unfinished lines through a server, one batch at a time.

A batch is noted in the ledger before it is sent, and deleted from the server only after its results
are in the ledger. So wherever a run is killed, the next one finds every finished line.
"""

import json
import re
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO

from stoker.cli.batch.api import (
    BatchApi,
    NoRoomError,
    NotFoundError,
    TooLargeError,
    UnreachableError,
)
from stoker.cli.batch.interrupts import SecondInterrupt, holding_interrupt
from stoker.cli.batch.ledger import Ledger, Pending
from stoker.cli.batch.progress import Counts, Progress
from stoker.cli.batch.task import failed_result
from stoker.core.errors import StokerError
from stoker.core.requests import Json

# Well within a server's limits, so that a job takes little of its key's storage at a time.
_MOST_LINES = 20_000
_MOST_BYTES = 32 * 10**6
_POLL_SECONDS = (0.05, 0.5)
"""At first, and at most."""
_RESTART_SECONDS = 120
_ENDED = {"completed", "cancelled", "expired", "failed"}
_NOT_RUN = {"batch_cancelled", "batch_expired"}
_SERVERS_LINE = re.compile(r"^Line [\d,]+: ")


class Runner:
    def __init__(
        self,
        ledger: Ledger,
        api: BatchApi,
        progress: Progress,
        scratch: Path,
        request: Callable[[Json], Json],
        check_models: Callable[[], None],
    ) -> None:
        """`check_models` raises if they are no longer those that the job began with."""
        self._ledger = ledger
        self._api = api
        self._progress = progress
        self._scratch = scratch
        self._request = request
        self._check_models = check_models
        self._most_lines = _MOST_LINES

    def run(self) -> None:
        try:
            self._resume()
            while left := self._ledger.left:
                if batch := self._submit():
                    self._finish(batch, left)
        except SecondInterrupt:
            self._progress.note("A batch may be left on the server, for the next run.")
            raise
        except KeyboardInterrupt:
            self._progress.note("Stopping.")
            try:
                self._withdraw()
            except StokerError as error:
                self._progress.note(f"The batch is left on the server, for the next run. {error}")
            raise

    def _resume(self) -> None:
        pending = self._ledger.pending
        if pending and pending.is_stale:
            self._withdraw()
        elif pending:
            batch = self._api.find(pending.tag)
            self._collect(batch and self._wait(batch, _RESTART_SECONDS))

    def _submit(self) -> Json | None:
        """None if the server found it too large, so that a smaller one is to be tried."""
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            first, endpoint, count = self._write_requests(file)
            self._ledger.pending = pending = Pending(secrets.token_hex(12), self._api.url)
            try:
                # A batch cannot be found until the server has made it, and so cannot be stopped.
                with holding_interrupt():
                    return self._api.submit(pending.tag, endpoint, file)
            except (TooLargeError, NoRoomError) as error:
                self._collect(None)
                if count > 1:
                    self._most_lines = count // 2
                elif isinstance(error, TooLargeError):
                    self._ledger.record([(first, failed_result("request_too_large", str(error)))])
                    self._most_lines = _MOST_LINES
                else:
                    raise
                return None
            except NotFoundError:
                self._ledger.pending = None
                raise StokerError(
                    f"The server at {self._api.url} has no Batch API. Update it, or stop it."
                ) from None

    def _write_requests(self, file: IO[bytes]) -> tuple[int, str, int]:
        """Those for the first unfinished line's endpoint. Gives its number, that and a count."""
        first, endpoint, _ = next(self._ledger.unfinished())
        alike = (line for line in self._ledger.unfinished() if line[1] == endpoint)
        count = 0
        for number, _, fields in islice(alike, self._most_lines):
            request = self._request(fields) | {"custom_id": str(number)}
            file.write(json.dumps(request).encode() + b"\n")
            count += 1
            if file.tell() >= _MOST_BYTES:
                break
        file.seek(0)
        return first, endpoint, count

    def _finish(self, batch: Json, left: int) -> None:
        batch = self._wait(batch, _RESTART_SECONDS)
        self._collect(batch)
        if batch["status"] == "cancelled":
            raise StokerError(f"Someone cancelled {batch['id']} on the server.")
        if self._ledger.left == left:
            raise StokerError(f"{batch['id']} {batch['status']} with no results. {_pause(batch)}")

    def _withdraw(self) -> None:
        """Stops what is on the server, and keeps the lines that it has finished."""
        if pending := self._ledger.pending:
            batch = self._api.find(pending.tag)
            self._collect(batch and self._wait(self._api.cancel(batch), 0))

    def _wait(self, batch: Json, patience: float) -> Json:
        """Until it has ended. A server that is not the job's own gets `patience` to come back."""
        earlier = Counts(self._ledger.total - self._ledger.left, self._ledger.failed)
        (delay, longest), answered = _POLL_SECONDS, time.monotonic()
        is_wanted = not (self._ledger.pending and self._ledger.pending.is_stale)
        trouble = ""
        while True:
            if is_wanted:
                self._progress.update(earlier, batch, trouble or _pause(batch))
            if batch["status"] in _ENDED:
                return batch
            time.sleep(delay)
            delay = min(1.5 * delay, longest)
            try:
                batch, trouble, answered = self._api.retrieve(batch), "", time.monotonic()
            except UnreachableError as error:
                if not self._api.url or time.monotonic() - answered >= patience:
                    raise
                trouble = trouble or str(error)

    def _collect(self, batch: Json | None) -> None:
        """Moves the results to the ledger, and removes all trace of them from the server."""
        pending = self._ledger.pending
        assert pending
        if batch and not pending.is_stale:
            self._check_models()
            self._ledger.record(self._results(batch))
        self._api.remove(pending.tag, batch)
        self._ledger.pending = None

    def _results(self, batch: Json) -> Iterator[tuple[int, Json]]:
        for result in self._api.results(batch):
            if error := result["error"]:
                if error["code"] in _NOT_RUN:
                    continue
                error["message"] = _SERVERS_LINE.sub("", error["message"])
            yield int(result["custom_id"]), result


def _pause(batch: Json) -> str:
    return " ".join(each["message"] for each in (batch["errors"] or {}).get("data", ()))

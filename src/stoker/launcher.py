"""`stoker.serve`: a server for the length of a `with` block. `cli/attached.py` is its other end."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from stoker.core.errors import StokerError

FAILURE_MARK = "stoker: "
_ADDRESS = re.compile(r"Base URL +(\S+)")
_DEFAULTS = {"host": "127.0.0.1", "port": 0, "log_level": "warning"}
_STOP_SECONDS = 60


@contextmanager
def serve(*models: str | os.PathLike[str], **settings: Any) -> Iterator[str]:
    """Runs a server in a process of its own, and yields its base URL, which ends in `/v1`.

    The models are those of `stoker serve`, and each keyword is one of its options: `context=4096`
    is `--context 4096`. Raises `StokerError` if the server cannot start.
    """
    chosen = _DEFAULTS | ({"models": models} if models else {}) | settings
    order = json.dumps(chosen, default=os.fspath)
    with subprocess.Popen(
        [sys.executable, "-P", "-X", "utf8", "-m", "stoker.cli.attached"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # Ctrl-C is for the caller, who may want to carry on.
    ) as process:
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            # Through the pipe, as anyone on the machine can read a key in a command line.
            print(order, file=process.stdin, flush=True)
            yield _announced_url(process.stdout)
        finally:
            _stop(process)


def _announced_url(output: IO[str]) -> str:
    for line in output:
        if line.startswith(FAILURE_MARK):
            raise StokerError(json.loads(line.removeprefix(FAILURE_MARK)))
        if found := _ADDRESS.search(line):
            return found[1]
    raise StokerError("The server ended before it was ready. Its log is on standard error.")


def _stop(process: subprocess.Popen[str]) -> None:
    """Gives it time to save its cache, which a signal would not on Windows."""
    try:
        with suppress(subprocess.TimeoutExpired):
            process.communicate("\n", _STOP_SECONDS)
    finally:
        process.kill()

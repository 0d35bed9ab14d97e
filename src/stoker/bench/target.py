"""A server under test: one that runs already, or one that a command starts."""

import asyncio
import re
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import httpx2
import psutil

from stoker.bench.client import Client, first_model
from stoker.bench.errors import BenchError

_PORT = "{port}"
_PATIENCE_SECONDS = 1800
_STOP_SECONDS = 60


class Target:
    def __init__(self, description: str, model: str | None, api_key: str | None) -> None:
        """`description` is `[LABEL=]URL`, or `[LABEL=]COMMAND` with `{port}` in the command."""
        labelled = re.fullmatch(r"([\w.+ -]+)=(.+)", description, re.DOTALL)
        has_label = labelled and " -" not in labelled[1]  # `serve --port={port}` has none.
        self.label, what = labelled.groups() if labelled and has_label else (description,) * 2
        self._command = _split(what) if _PORT in what else None
        self._url = _base_url(f"http://127.0.0.1:{free_port()}" if self._command else what)
        self._model = model
        self._process: subprocess.Popen[bytes] | None = None
        self._peak_bytes = 0
        self._http = httpx2.AsyncClient(
            base_url=self._url,
            headers={"authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx2.Timeout(_PATIENCE_SECONDS, connect=10),
            # A connection that idled while other servers had their turn may be closed by now.
            limits=httpx2.Limits(keepalive_expiry=1),
            trust_env=not self._local,
        )

    @property
    def client(self) -> Client:
        assert self._model is not None
        return Client(self._http, self._model)

    async def start(self) -> None:
        try:
            listed = await (self._launch() if self._command else first_model(self._http))
        except httpx2.TransportError:
            raise BenchError(f"Nothing answers at {self._url}. Start the server first.") from None
        except BenchError as error:
            raise BenchError(f"{self.label} cannot be measured: {error}.") from None
        self._model = self._model or listed

    async def restart(self) -> float:
        """Returns when the command was run, by `time.perf_counter`."""
        if not self._command:
            raise BenchError("only a server given as a command can be restarted")
        self._stop()
        launched = time.perf_counter()
        await self.start()
        return launched

    async def close(self) -> None:
        self._stop()
        await self._http.aclose()

    def peak_memory(self) -> int | None:
        """In bytes, of the server and all its children. Unknown for another machine's."""
        with suppress(psutil.Error, OSError):
            self._peak_bytes = max(self._peak_bytes, sum(self.peaks()))
        return self._peak_bytes or None

    def peaks(self) -> list[int]:
        """In bytes, of each process that runs now. The server's own is first."""
        return [*map(_peak_resident, self._processes())]

    @property
    def _local(self) -> bool:
        return self._url.host in ("127.0.0.1", "::1", "localhost")

    async def _launch(self) -> str:
        assert self._command is not None
        command = [part.replace(_PORT, str(self._url.port)) for part in self._command]
        with tempfile.TemporaryFile() as output:
            self._process = _spawn(command, output.fileno())
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while self._process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx2.TransportError, BenchError):
                    return await first_model(self._http)
                await asyncio.sleep(0.05)
            output.seek(0)
            last_words = output.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise BenchError(f"it did not start ({last_words or 'and said nothing'})")

    def _stop(self) -> None:
        if self._process:
            self.peak_memory()
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS)
            self._process.kill()
            self._process.wait()
            self._process = None

    def _processes(self) -> Iterator[psutil.Process]:
        pid = self._process.pid if self._process else self._local and _listener(self._url.port)
        if pid:
            yield (server := psutil.Process(pid))
            yield from server.children(recursive=True)


def _spawn(command: list[str], output: int) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    except OSError as error:
        raise BenchError(f"{command[0]} cannot be run ({error.strerror})") from None


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise BenchError(f"The command {command!r} cannot be read: {error}.") from None


def _base_url(text: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        url = httpx2.URL(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.host and " " not in text:
            return url.copy_with(path=url.path.rstrip("/") or "/v1")
    raise BenchError(f"{text!r} is neither a URL nor a command with {_PORT} in it.")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _listener(port: int | None) -> int | None:
    listening = (each for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN)
    return next((each.pid for each in listening if each.laddr and each.laddr.port == port), None)


def _peak_resident(process: psutil.Process) -> int:
    """Linux keeps the peak. Elsewhere the size after each workload stands in for it."""
    status = Path(f"/proc/{process.pid}/status")
    peak = status.exists() and re.search(r"VmHWM:\s*(\d+) kB", status.read_text())
    return int(peak[1]) * 1024 if peak else process.memory_info().rss

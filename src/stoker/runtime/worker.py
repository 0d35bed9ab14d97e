"""The server's end of a worker process.

The pipe is always drained into the jobs' inboxes, so the worker never waits for a reader. A reader
that falls far behind loses its jobs. If the process ends, every open inbox gets one error.
"""

import asyncio
import itertools
import logging
import os
import pickle
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Self, TypeAlias

import numpy as np
import psutil

from stoker.core.backend import Limits
from stoker.core.encoder import EncoderLimits, Rows, Text, Vectors
from stoker.core.engine import EngineOutput, EngineRequest, EngineStats
from stoker.core.errors import (
    ClientTooSlowError,
    CrashedInRequestError,
    ModelError,
    ShuttingDownError,
    StokerError,
    WorkerLostError,
)
from stoker.runtime.inbox import Inbox
from stoker.runtime.messages import (
    HEADER_BYTES,
    Cancel,
    Claim,
    Command,
    Converted,
    Encode,
    Encoded,
    GaveUp,
    Granted,
    Load,
    Logged,
    Pause,
    Paused,
    Ready,
    Refused,
    Report,
    Resume,
    Spawned,
    Stepped,
    Stop,
    Submit,
    frame,
)
from stoker.runtime.progress import LoadProgress
from stoker.runtime.watchdog import Watchdog

log = logging.getLogger(__name__)

MakeRoom: TypeAlias = Callable[[int], Awaitable[None]]

_STOP_SECONDS = 20
_MOST_UNREAD = 10_000
_ENVIRONMENT = {
    # NumPy's BLAS is never used here, and its idle threads would spin against the kernels'.
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


class Worker:
    limits: Limits | EncoderLimits
    backend: str

    def __init__(
        self,
        process: asyncio.subprocess.Process,
        model_id: str,
        make_room: MakeRoom,
        stall_seconds: float,
    ) -> None:
        self._process = process
        self._model_id = model_id
        self._make_room = make_room
        self._stopping = False
        self._inboxes: dict[int, Inbox[Any]] = {}
        self._encoding_ids = itertools.count()
        self._paused: asyncio.Event | None = None
        self._ready = asyncio.Event()
        self._failure: StokerError | None = None
        self._owes_report = True
        self._progress = LoadProgress(model_id)
        self._watchdog = Watchdog(stall_seconds)
        self._watching = asyncio.create_task(self._watch())
        self._listening = asyncio.gather(self._read_reports(), self._read_chatter())
        self.pid = process.pid
        self.stats = EngineStats()
        self.on_activity: Callable[[], None] = lambda: None
        """Called when it becomes busy, and when it becomes idle."""
        self.on_lost: Callable[[str], None] = lambda _: None
        """Told why, if the process ends without being asked to."""

    @classmethod
    async def start(cls, load: Load, make_room: MakeRoom, stall_seconds: float = 120) -> Self:
        """Returns once the model is loaded."""
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "stoker.runtime.worker_main"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=_ENVIRONMENT | os.environ,
            start_new_session=True,  # Ctrl-C is for the server, which stops its workers in order.
        )
        worker = cls(process, load.source.id, make_room, stall_seconds)
        worker._send(load)
        try:
            await worker._ready.wait()
        except asyncio.CancelledError:
            await worker.kill()
            raise
        if worker._failure:
            await worker.kill()
            kind = type(worker._failure) if isinstance(worker._failure, ModelError) else ModelError
            raise kind(f"Cannot load {load.source.id}. {worker._failure}")
        return worker

    @property
    def alive(self) -> bool:
        return self._failure is None and not self._stopping

    @property
    def busy(self) -> bool:
        return bool(self._inboxes)

    @property
    def stuck(self) -> bool:
        return self._watchdog.suspicious

    @property
    def running(self) -> int:
        """Requests, however many jobs each has."""
        return sum(inbox.begun.is_set() for inbox in set(self._inboxes.values()))

    def submit(self, jobs: Sequence[EngineRequest]) -> Inbox[EngineOutput]:
        inbox: Inbox[EngineOutput] = Inbox()
        self._open([job.id for job in jobs], inbox)
        self._send(Submit(tuple(jobs)))
        return inbox

    def cancel(self, jobs: Sequence[EngineRequest]) -> None:
        self._cancel([job.id for job in jobs])

    async def encode(self, texts: list[Text]) -> Vectors:
        """Cancelling it drops the texts that have not been computed."""
        assert isinstance(self.limits, EncoderLimits)
        vectors = np.empty((len(texts), self.limits.width), np.float32)
        job = next(self._encoding_ids)
        inbox: Inbox[Rows] = Inbox()
        self._open([job], inbox)
        try:
            self._send(Encode(job, texts))
            while isinstance(news := await inbox.get(), Rows):
                vectors[news.indices] = news.vectors
                if news.last:
                    return vectors
            raise news
        finally:
            self._cancel([job])

    async def pause(self) -> None:
        if self._paused is None:
            self._paused = asyncio.Event()
            self._send(Pause())
            await self._paused.wait()

    def resume(self) -> None:
        if self._paused is not None:
            self._paused = None
            self._send(Resume())

    async def stop(self) -> None:
        """Gives the worker time to save its cache."""
        self._stopping = True
        self._fail_all(ShuttingDownError)
        self._send(Stop())
        try:
            await asyncio.wait([self._listening], timeout=_STOP_SECONDS)
        finally:
            await self.kill()

    async def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._listening

    def _open(self, jobs: list[int], inbox: Inbox[Any]) -> None:
        if not self.alive:
            raise self._lost() if self._failure else ShuttingDownError()
        if not self.busy:
            inbox.begun.set()  # Nothing is ahead of it.
            self.on_activity()
        self._owes_report = True
        self._inboxes.update(dict.fromkeys(jobs, inbox))

    def _close(self, job: int) -> None:
        del self._inboxes[job]
        if not self.busy:
            self.on_activity()

    def _fail_all(self, error: Callable[[], StokerError]) -> None:
        for inbox in set(self._inboxes.values()):
            inbox.tell(error())
        self._inboxes.clear()

    def _cancel(self, jobs: list[int]) -> None:
        if unfinished := tuple(job for job in jobs if job in self._inboxes):
            self._send(Cancel(unfinished))
            for job in unfinished:
                self._close(job)

    def _send(self, command: Command) -> None:
        assert self._process.stdin is not None
        if not self._process.stdin.is_closing():
            self._process.stdin.write(frame(command))

    async def _read_reports(self) -> None:
        pipe = self._process.stdout
        assert pipe is not None
        with suppress(asyncio.IncompleteReadError):
            while True:
                length = int.from_bytes(await pipe.readexactly(HEADER_BYTES))
                await self._handle(pickle.loads(await pipe.readexactly(length)))
        code = await self._process.wait()
        self._watching.cancel()
        self._progress.close()
        self._failure = self._failure or StokerError(_explain_exit(code))
        self._ready.set()
        self._fail_all(lambda: self._lost(CrashedInRequestError))
        self._note_paused()
        self.on_activity()
        if not self._stopping:
            self.on_lost(str(self._failure))

    async def _watch(self) -> None:
        """A report is owed even if its client has given up, or impatience would hide a stall."""
        with suppress(psutil.Error, ProcessLookupError):
            while True:
                await asyncio.sleep(self._watchdog.interval)
                if not self._owes_report or (self._paused and self._paused.is_set()):
                    continue
                cpu_seconds = sum(psutil.Process(self.pid).cpu_times()[:4])
                if reason := self._watchdog.tick(cpu_seconds, loading=not self._ready.is_set()):
                    self._failure = self._failure or StokerError(reason)
                    self._process.kill()
                    return

    async def _handle(self, report: Report) -> None:
        self._watchdog.reset()
        match report:
            case Stepped() | Encoded() | Refused():
                self._distribute(report)
                self._owes_report = self.busy
            case Paused():
                self._note_paused()
            case Spawned(pid):
                self.pid = pid
            case Claim(memory):
                await self._grant(memory)
            case Converted(fraction):
                self._progress.show(fraction)
            case Ready(limits, backend):
                self.limits, self.backend, self._owes_report = limits, backend, False
                self._ready.set()
            case Logged(level, text):
                log.log(level, "%s: %s", self._model_id, text)
            case GaveUp(error):
                self._failure = error

    def _distribute(self, report: Stepped | Encoded | Refused) -> None:
        match report:
            case Stepped(updates, stats, seated):
                self.stats = stats
                for inbox in filter(None, map(self._inboxes.get, seated)):
                    inbox.begun.set()
                for update in updates:
                    self._deliver(update.request_id, update, last=update.outcome is not None)
            case Encoded(results, stats):
                self.stats = stats
                for rows in results:
                    self._deliver(rows.job, rows, last=rows.last)
            case Refused(job, error):
                self._deliver(job, error, last=True)

    def _deliver(self, job: int, news: EngineOutput | Rows | StokerError, *, last: bool) -> None:
        if inbox := self._inboxes.get(job):
            inbox.tell(news)
            if last:
                self._close(job)
            elif inbox.qsize() > _MOST_UNREAD:
                inbox.tell(ClientTooSlowError())
                self._cancel([each for each, held in self._inboxes.items() if held is inbox])

    def _note_paused(self) -> None:
        if self._paused:
            self._paused.set()

    async def _grant(self, memory: int) -> None:
        self._owes_report = False
        try:
            await self._make_room(memory)
        except StokerError as error:
            self._failure = error
            self._ready.set()
        else:
            self._owes_report = True
            self._send(Granted())

    async def _read_chatter(self) -> None:
        assert self._process.stderr is not None
        while text := await self._process.stderr.read(65536):
            log.debug("%s: %s", self._model_id, text.decode(errors="replace").rstrip())

    def _lost(self, kind: type[WorkerLostError] = WorkerLostError) -> WorkerLostError:
        return kind(f"The worker of {self._model_id} stopped. {self._failure} Try again.")


def _explain_exit(code: int) -> str:
    if code == -9:
        return "Its process was killed, which usually means that memory ran out."
    return f"Its process ended with status {code} (--log-level debug shows its output)."

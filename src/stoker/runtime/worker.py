"""Supervises one worker process: its start, its pipe, its watchdog, its pauses and its end.

Requests and their outputs belong to its router. The pipe is always drained, so the process never
waits for a reader. If the process ends, every open request gets one error.
"""

import asyncio
import logging
import os
import pickle
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Self, TypeAlias

import psutil

from stoker.core.backend import Limits
from stoker.core.encoder import EncoderLimits
from stoker.core.errors import (
    CrashedInRequestError,
    ModelError,
    ShuttingDownError,
    StokerError,
    WorkerLostError,
)
from stoker.core.models import ModelSource
from stoker.core.speech import SpeechLimits
from stoker.runtime.messages import (
    HEADER_BYTES,
    AdapterLoaded,
    Cancel,
    Claim,
    Command,
    Converted,
    Encode,
    Encoded,
    GaveUp,
    Granted,
    Load,
    LoadAdapter,
    Logged,
    Pause,
    Paused,
    Ready,
    Refused,
    Report,
    Resize,
    Resized,
    Resume,
    Spawned,
    Stepped,
    Stop,
    Submit,
    Transcribe,
    Transcribed,
    UnloadAdapter,
    frame,
)
from stoker.runtime.progress import LoadProgress
from stoker.runtime.router import Router
from stoker.runtime.watchdog import Watchdog

log = logging.getLogger(__name__)

MakeRoom: TypeAlias = Callable[[int], Awaitable[None]]
OnSpawn: TypeAlias = Callable[["Worker"], None]

_STOP_SECONDS = 20
_ENVIRONMENT = {
    # NumPy's BLAS is never used here, and its idle threads would spin against the kernels'.
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


class Worker:
    limits: Limits | EncoderLimits | SpeechLimits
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
        self._paused: asyncio.Event | None = None
        self._ready = asyncio.Event()
        self._resized = asyncio.Event()
        self._adapter_results: asyncio.Queue[str | StokerError] = asyncio.Queue()
        self._failure: StokerError | None = None
        self._owes_report = True
        self._progress = LoadProgress(model_id)
        self._watchdog = Watchdog(stall_seconds)
        self._watching = asyncio.create_task(self._watch())
        self._listening = asyncio.gather(self._read_reports(), self._log_stderr())
        self.pid = process.pid
        self.converted: float | None = None
        """The share of its weights that the load has converted, if it has to convert any."""
        self.router = Router(self._send_for_router)
        self.on_lost: Callable[[str], None] = lambda _: None
        """Told why, if the process ends without being asked to."""
        self.kv_growth = 0
        """The tokens by which its KV cache exceeds `limits.capacity`."""
        self.on_growth_wanted: Callable[[int], None] = lambda _: None

    @classmethod
    async def start(
        cls,
        load: Load,
        make_room: MakeRoom,
        on_spawn: OnSpawn = lambda _: None,
        stall_seconds: float = 120,
    ) -> Self:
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
        on_spawn(worker)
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
        return self.router.busy

    @property
    def has_ordinary_work(self) -> bool:
        return self.router.has_ordinary_work

    @property
    def stuck(self) -> bool:
        return self._watchdog.suspicious

    async def pause(self) -> None:
        if self._paused is None:
            self._paused = asyncio.Event()
            self._send(Pause())
            await self._paused.wait()

    def resume(self) -> None:
        if self._paused is not None:
            self._paused = None
            self._send(Resume())

    def grow(self, tokens: int) -> None:
        self.kv_growth += tokens
        self._send(Resize(self.kv_growth))

    async def shrink(self, tokens: int) -> None:
        """Returns once the memory is free."""
        self.kv_growth -= tokens
        if self.alive:
            self._resized.clear()
            self._owes_report = True
            self._send(Resize(self.kv_growth))
            await self._resized.wait()

    async def load_adapter(self, source: ModelSource) -> str:
        """Returns the key by which requests name it."""
        self._expect_report()
        self._send(LoadAdapter(source))
        if isinstance(result := await self._adapter_results.get(), StokerError):
            raise result
        return result

    def unload_adapter(self, key: str) -> None:
        self._send(UnloadAdapter(key))

    async def stop(self) -> None:
        """Gives the worker time to save its cache."""
        self._stopping = True
        self.router.fail_all(ShuttingDownError)
        self._send(Stop())
        try:
            await asyncio.wait([self._listening], timeout=_STOP_SECONDS)
        finally:
            await self.kill()

    async def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._listening

    def _send_for_router(self, command: Submit | Encode | Transcribe | Cancel) -> None:
        if not isinstance(command, Cancel):
            self._expect_report()
        self._send(command)

    def _expect_report(self) -> None:
        if not self.alive:
            raise self._lost() if self._failure else ShuttingDownError()
        self._owes_report = True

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
        self._resized.set()
        self._adapter_results.put_nowait(self._lost())
        self.router.fail_all(lambda: self._lost(CrashedInRequestError))
        self._note_paused()
        if not self._stopping:
            self.on_lost(str(self._failure))

    async def _watch(self) -> None:
        """A report is still owed after its request is cancelled, or hang-ups would hide a stall."""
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
            case Stepped() | Encoded() | Transcribed() | Refused():
                self._note_step(report)
            case Resized(growth) if growth == self.kv_growth:
                self._resized.set()
            case AdapterLoaded(result):
                self._adapter_results.put_nowait(result)
            case Paused():
                self._note_paused()
            case Logged(level, text):
                log.log(level, "%s: %s", self._model_id, text)
            case GaveUp(error):
                self._failure = error
            case _:
                await self._follow_load(report)

    async def _follow_load(self, report: Report) -> None:
        match report:
            case Spawned(pid):
                self.pid = pid
            case Claim(memory):
                await self._grant(memory)
            case Converted(fraction):
                self.converted = fraction
                self._progress.show(fraction)
            case Ready(limits, backend):
                self.limits, self.backend, self._owes_report = limits, backend, False
                self._ready.set()

    def _note_step(self, report: Stepped | Encoded | Transcribed | Refused) -> None:
        self.router.route(report)
        self._owes_report = self.busy
        if isinstance(report, Stepped) and report.growth_wanted > self.kv_growth:
            self.on_growth_wanted(report.growth_wanted)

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

    async def _log_stderr(self) -> None:
        assert self._process.stderr is not None
        while text := await self._process.stderr.read(65536):
            log.debug("%s: %s", self._model_id, text.decode(errors="replace").rstrip())

    def _lost(self, kind: type[WorkerLostError] = WorkerLostError) -> WorkerLostError:
        return kind(f"The worker of {self._model_id} stopped. {self._failure} Try again.")


def _explain_exit(code: int) -> str:
    if code == -9:
        return "Its process was killed, which usually means that memory ran out."
    return f"Its process ended with status {code} (--log-level debug shows its output)."

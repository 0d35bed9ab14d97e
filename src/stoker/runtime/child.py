"""A worker's end of the pipe. It speaks over its standard input and output."""

import ctypes
import logging
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Iterator

from stoker.core.console import take_standard_input
from stoker.runtime.messages import (
    HEADER_BYTES,
    Claim,
    Command,
    Converted,
    Logged,
    Pause,
    Paused,
    Report,
    Resume,
    Spawned,
    frame,
)

_PR_SET_PDEATHSIG = 1


class Pipe(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        if sys.platform == "linux":
            # A worker that is frozen, or stuck holding the GIL, would never see the pipe close.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        self._incoming = take_standard_input()
        self._outgoing = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        # What libraries print must not land in the pipe.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        self._commands: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        self._sending = threading.Lock()
        self.send(Spawned(os.getpid()))
        threading.Thread(target=self._listen, daemon=True).start()
        logger = logging.getLogger("stoker")
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self)

    def commands(self, *, wait: bool) -> Iterator[Command]:
        """All that have arrived; with `wait`, at least one, unless `wake` comes first.

        While the worker is paused this goes on, so that it takes commands and computes nothing.
        """
        paused = False
        while wait or paused or not self._commands.empty():
            wait = False
            match command := self._commands.get():
                case Pause():
                    paused = True
                    self.send(Paused())
                case Resume():
                    paused = False
                case _ if command:
                    yield command

    def wake(self) -> None:
        self._commands.put(None)

    def claim_memory(self, count: int) -> None:
        self.send(Claim(count))
        self._commands.get()  # If it cannot be granted, this process is killed instead.

    def report_progress(self, fraction: float) -> None:
        self.send(Converted(fraction))

    def send(self, report: Report) -> None:
        with self._sending:
            self._outgoing.write(frame(report))
            self._outgoing.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self.send(Logged(record.levelno, self.format(record)))

    def _listen(self) -> None:
        try:
            while header := self._incoming.read(HEADER_BYTES):
                self._commands.put(pickle.loads(self._incoming.read(int.from_bytes(header))))
        finally:
            # The pipe closes however the server ends, so no worker outlives it, even in mid-step.
            os._exit(0)

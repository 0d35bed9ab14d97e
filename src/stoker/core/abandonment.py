"""Lets work in a thread find out that nobody waits for it any longer."""

import threading
from concurrent.futures import CancelledError
from contextvars import ContextVar

abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def stop_if_abandoned() -> None:
    """For work to call between its parts, since a thread cannot be interrupted."""
    if (event := abandoned.get()) and event.is_set():
        raise CancelledError

"""Lends an event loop to another thread, while the main one does something that blocks."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def running_in_a_thread(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Afterwards the loop is stopped, and its tasks and connections go on when it is run again."""
    thread = threading.Thread(target=loop.run_forever, name="early-requests", daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()

"""Keeping the garbage collector from searching where there is nothing to free."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Searching large libraries for garbage as they load makes them a third slower to load.

    No cycle that exists by the end is ever freed, so this is for the start of a process.
    """
    with without_garbage_collection():
        yield
        gc.freeze()

"""Advice to the operating system about memory."""

import ctypes
import logging
import mmap
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

log = logging.getLogger(__name__)


def prefer_huge_pages(memory: mmap.mmap) -> None:
    """With small pages, address translation slows the reading of weights."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # Linux can be built without them.
            memory.madvise(mmap.MADV_HUGEPAGE)


def release_free_memory() -> None:
    """glibc keeps what a thread has freed, however much that is."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def lock_in_memory(arrays: Iterable[NDArray[Any]]) -> None:
    """Keeps them from being paged out, or warns that it cannot."""
    if sys.platform == "win32":
        log.warning("mlock has no effect on Windows.")
        return
    libc = ctypes.CDLL(None, use_errno=True)
    for array in arrays:
        if libc.mlock(ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)):
            reason = os.strerror(ctypes.get_errno())
            log.warning("mlock cannot lock all the weights (%s). Raise `ulimit -l`.", reason)
            return

"""Advice to the operating system about memory."""

import ctypes
import logging
import mmap
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

log = logging.getLogger(__name__)

_OVERCOMMIT = Path("/proc/sys/vm/overcommit_memory")
_STRICT_OVERCOMMIT = "2"


def address_space_is_free() -> bool:
    """Whether memory that is allocated and never written counts against no limit."""
    if sys.platform == "win32":
        return False
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    if any(limit != resource.RLIM_INFINITY for limit in limits):
        return False
    with suppress(OSError):
        return _OVERCOMMIT.read_text().strip() != _STRICT_OVERCOMMIT
    return True


def prefer_huge_pages(memory: mmap.mmap) -> None:
    """With small pages, address translation slows the reading of weights."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # Linux can be built without them.
            memory.madvise(mmap.MADV_HUGEPAGE)


def avoid_huge_pages(array: NDArray[Any]) -> None:
    """With them, writing one byte can commit 2 MiB."""
    _advise(*byte_bounds(array), "MADV_NOHUGEPAGE")


def discard(array: NDArray[Any]) -> None:
    """Returns a contiguous array's memory to the system. It can be written again, but not read."""
    _advise(*byte_bounds(array), "MADV_DONTNEED" if sys.platform == "linux" else "MADV_FREE")


def release_mapped_files(paths: Iterable[Path]) -> None:
    """Drops the pages of files that are mapped read-only. Any that is needed is read again."""
    if sys.platform != "linux":
        return
    names = {os.fsencode(path.resolve()) for path in paths}
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, access, *_, name = line.split(maxsplit=5)
        if name in names and access == b"r--s":
            start, end = (int(each, 16) for each in addresses.split(b"-"))
            _advise(start, end, "MADV_DONTNEED")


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


def _advise(start: int, end: int, advice: str) -> None:
    """For the pages that lie wholly between two addresses, if the system has this advice."""
    start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    if start < end and (code := getattr(mmap, advice, None)) is not None:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), code)

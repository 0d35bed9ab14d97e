"""Advice to the operating system about memory that kernels stream through."""

import mmap
from contextlib import suppress


def prefer_huge_pages(memory: mmap.mmap) -> None:
    """With small pages, address translation slows the reading of weights."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # Linux can be built without them.
            memory.madvise(mmap.MADV_HUGEPAGE)

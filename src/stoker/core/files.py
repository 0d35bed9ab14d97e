"""Writing files so that none is ever seen half written."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

PARTIAL_SUFFIX = ".partial"
_ABANDONED_AFTER_SECONDS = 600


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all, readable by its owner alone.

    Nothing is synced, so after a power cut only the reader's checksum tells a damaged file.
    """
    descriptor, name = tempfile.mkstemp(PARTIAL_SUFFIX, dir=path.parent)
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """Deletes what writers that were killed left behind, and spares those still at work."""
    for path in folder.rglob(f"*{PARTIAL_SUFFIX}"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                path.unlink()

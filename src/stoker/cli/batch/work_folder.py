"""The folder beside OUTPUT that holds an unfinished job, and that one run at a time may use."""

import errno
import os
import secrets
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from filelock import FileLock, Timeout

from stoker.cli.batch.ledger import Ledger
from stoker.core.errors import StokerError
from stoker.core.files import atomic_write

SUFFIX = ".stoker-job"


class WorkFolder:
    def __init__(self, path: Path, ledger: Ledger) -> None:
        self.path = path
        self.ledger = ledger
        self.store = path / "server"
        """The data folder of the job's own server."""
        self.is_done = False

    def key(self) -> str:
        """For the job's own server. Its batches belong to a key, so every run has the same one."""
        path = self.path / "key"
        with suppress(FileNotFoundError):
            if key := path.read_text():
                return key
        with atomic_write(path) as file:
            file.write(f"job-{secrets.token_hex(16)}".encode())
            _sync(file)
        return path.read_text()

    @contextmanager
    def publishing(self, output: Path) -> Iterator[BinaryIO]:
        """The file is on the disk, and whole, before it has its name."""
        draft = self.path / "output"
        try:
            with draft.open("wb") as file:
                yield file
                _sync(file)
            with suppress(FileNotFoundError):
                shutil.copymode(output, draft)
            draft.replace(output)
            self.is_done = True
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def open_work_folder(output: Path) -> Iterator[WorkFolder]:
    """On leaving, it is removed unless a later run could use something in it."""
    path = output.with_name(output.name + SUFFIX)
    with _explaining(path), _locked(path, output), closing(Ledger(path / "job.sqlite3")) as ledger:
        folder = WorkFolder(path, ledger)
        try:
            yield folder
        finally:
            if folder.is_done or not (ledger.has_work or ledger.pending):
                ledger.close()
                shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _locked(path: Path, output: Path) -> Iterator[None]:
    path.mkdir(0o700, exist_ok=True)
    lock = FileLock(path / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StokerError(
            f"Another `stoker batch` is writing {output}. Wait for it, or give another --output."
        ) from None
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):  # On Windows, the lock's file could not be deleted until now.
            path.rmdir()


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    full = (
        f"The disk of {path.parent} is full. Nothing is lost: make room, and run the same "
        "command again."
    )
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StokerError(full) from None
        name = error.filename2 or error.filename or path
        raise StokerError(f"{name} cannot be written: {error.strerror or error}.") from None
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
            raise StokerError(full) from None
        raise StokerError(f"{path} cannot be used: {error}.") from None
    except sqlite3.DatabaseError as error:
        raise StokerError(f"{path} is damaged ({error}). Delete it to begin again.") from None


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())

"""A capped folder of checksummed files, which several servers may share without a lock.

A file is the XXH3-128 of its name and payload, then the payload. It appears whole or not at all,
its modification time is its last use, and any failure only means that it is absent.
"""

import logging
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import xxhash

from stoker.core.files import atomic_write, remove_abandoned

log = logging.getLogger(__name__)

SUFFIX = ".state"
_CHECKSUM_BYTES = 16
_TRIM_TO = 0.9
_RESCAN_EVERY = 0.05
"""The share of the cap written between scans. It bounds what other writers add unseen."""


class StateFolder:
    def __init__(self, root: Path, name: str, cap_bytes: int) -> None:
        """The cap holds for all of `root`; this model's files are in its subfolder `name`."""
        self._root = root
        self._folder = root / name
        self.cap_bytes = cap_bytes
        self._unscanned_allowance = 0
        self._complained = False

    def __contains__(self, name: str) -> bool:
        return os.access(self._path(name), os.R_OK)

    def names(self) -> list[str]:
        return [path.stem for path in self._folder.glob(f"*{SUFFIX}")]

    def read(self, name: str) -> bytes | None:
        with suppress(OSError):
            with self._path(name).open("rb", buffering=0) as file:
                checksum, payload = file.read(_CHECKSUM_BYTES), file.readall()
            if checksum == _checksum(name, payload):
                return payload
        self.remove(name)
        return None

    def write(self, name: str, payload: bytes) -> None:
        try:
            for folder in (self._root, self._folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._make_room(_CHECKSUM_BYTES + len(payload))
            with atomic_write(self._path(name)) as file:
                file.write(_checksum(name, payload))
                file.write(payload)
        except OSError as error:
            if not self._complained:
                log.warning(
                    "The prefix cache cannot be saved in %s: %s.", self._root, error.strerror
                )
            self._complained = True

    def touch(self, names: Iterable[str]) -> None:
        """Marks files as used. Later names go first when room is needed."""
        now = time.time_ns()
        for age, name in enumerate(names):
            with suppress(OSError):
                os.utime(self._path(name), ns=(now, now - age * 1000))

    def remove(self, name: str) -> None:
        with suppress(OSError):
            self._path(name).unlink()

    def remove_siblings(self, pattern: str) -> None:
        for folder in self._root.glob(pattern):
            shutil.rmtree(folder, ignore_errors=True)

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}{SUFFIX}"

    def _make_room(self, size: int) -> None:
        if size > self._unscanned_allowance:
            remove_abandoned(self._root)
            files = sorted(self._scan(), reverse=True)
            used = sum(size for _, size, _ in files)
            if used + size > self.cap_bytes:
                while files and used + size > self.cap_bytes * _TRIM_TO:
                    _, freed, path = files.pop()
                    path.unlink(missing_ok=True)
                    used -= freed
            self._unscanned_allowance = min(
                self.cap_bytes - used, int(self.cap_bytes * _RESCAN_EVERY)
            )
        self._unscanned_allowance -= size

    def _scan(self) -> Iterable[tuple[int, int, Path]]:
        for path in self._root.glob(f"*/*{SUFFIX}"):
            with suppress(FileNotFoundError):
                status = path.stat()
                yield status.st_mtime_ns, status.st_size, path


def _checksum(name: str, payload: bytes) -> bytes:
    digest = xxhash.xxh3_128(name.encode())
    digest.update(payload)
    return digest.digest()

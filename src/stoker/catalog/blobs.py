"""Downloading a file whose size and SHA-256 are known.

It grows under another name, and gets its own only once it has that digest. Whoever writes it holds
its lock, so a second download of it waits for the first and then finds it done.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import httpx2
from filelock import FileLock, Timeout

from stoker.core.downloads import FileProgress, ReportProgress
from stoker.core.sizes import in_words

INCOMPLETE = ".incomplete"
"""As in the hub's cache, whose own tools then know the file for what it is."""
_REPORT_SECONDS = 0.1
_PAUSES_SECONDS = (0, 1, 2, 4)
"""Before an attempt, by how many in a row have brought nothing."""
_RANGE_BYTES = 2**32
"""The hub's CDN refuses to send over 50 GB in one answer."""
_READ_BYTES = 2**22

Get: TypeAlias = Callable[[dict[str, str]], AbstractContextManager[httpx2.Response]]
"""Requests the file with these headers. It raises unless the answer is a success."""
_Chunks: TypeAlias = Generator[bytes, None, None]


class DownloadError(Exception):
    """Its message gives the cause and the cure, and leaves the model to be named."""


@dataclass(frozen=True, slots=True)
class Blob:
    label: str
    sha256: str
    size: int
    path: Path
    lock: Path

    @property
    def digest(self) -> str:
        return f"sha256:{self.sha256}"

    @property
    def partial(self) -> Path:
        return self.path.with_name(self.path.name + INCOMPLETE)

    @property
    def is_here(self) -> bool:
        return _size(self.path) == self.size

    @property
    def completed(self) -> int:
        return self.size if self.is_here else min(_size(self.partial) or 0, self.size)

    def progress(self, completed: int) -> FileProgress:
        return FileProgress(self.label, self.digest, self.size, completed)


def download(blob: Blob, get: Get, report: ReportProgress, copy: Path | None = None) -> None:
    """Resumes what an earlier attempt left. `copy` is a sound file to read instead."""
    report(blob.progress(blob.completed))
    tick = _ticker(blob, report)
    with _locked(blob, tick):
        while not blob.is_here:
            resumed = blob.completed > 0
            if _complete(blob, get, tick, copy) == blob.sha256:
                blob.partial.replace(blob.path)
                break
            blob.partial.unlink()
            if not resumed:  # Or else the damage may have been in what was left.
                raise DownloadError(
                    f"{blob.label} arrived with the wrong digest, and was deleted. Try again, and "
                    "if that fails too, look for a proxy that alters downloads."
                )
    report(blob.progress(blob.size))


def is_copy(path: Path, blob: Blob, report: ReportProgress) -> bool:
    """Whether the file has the blob's digest."""
    if _size(path) != blob.size or not os.access(path, os.R_OK):
        return False
    digest, tick = hashlib.sha256(), _ticker(blob, report)
    for chunk in _read(path, 0):
        digest.update(chunk)
        tick()
    return digest.hexdigest() == blob.sha256


def link(blob: Blob, copy: Path, report: ReportProgress) -> None:
    """A hard link takes no space, and outlives the copy. Across disks, none is made."""
    with _locked(blob, _ticker(blob, report)), suppress(OSError):
        blob.path.hardlink_to(copy.resolve())
        blob.partial.unlink(missing_ok=True)


def is_held(lock: Path) -> bool:
    """Whether a download is at work on its file."""
    if not lock.exists():
        return False
    with suppress(Timeout), FileLock(lock, blocking=False):
        return False
    return True


def require_space(size: int, folder: Path, cure: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if size > (free := shutil.disk_usage(folder).free):
        raise DownloadError(
            f"it takes {in_words(size)}, and the disk of {folder} has {in_words(free)} free. {cure}"
        )


def _ticker(blob: Blob, report: ReportProgress) -> Callable[[], None]:
    """Whatever takes long calls the result often, as only a report can stop a download."""
    last = time.monotonic()

    def tick() -> None:
        nonlocal last
        if (now := time.monotonic()) - last >= _REPORT_SECONDS:
            last = now
            report(blob.progress(blob.completed))

    return tick


@contextmanager
def _locked(blob: Blob, tick: Callable[[], None]) -> Iterator[None]:
    for path in (blob.path, blob.lock):
        path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(blob.lock, timeout=_REPORT_SECONDS)
    try:
        while not lock.is_locked:
            with suppress(Timeout):
                lock.acquire()
            tick()
        yield
    finally:
        lock.release()


def _complete(blob: Blob, get: Get, tick: Callable[[], None], copy: Path | None) -> str:
    """Appends the rest to the partial file, and returns the digest of the whole."""
    digest = hashlib.sha256()
    with blob.partial.open("ab") as file:
        for chunk in _read(blob.partial, 0):
            digest.update(chunk)
            tick()
        start = file.tell()
        with closing(_read(copy, start) if copy else _fetch(blob, get, start, tick)) as rest:
            for chunk in rest:
                digest.update(chunk)
                file.write(chunk)
                file.flush()
                tick()
        os.fsync(file.fileno())  # From here on it is trusted by its name, even after a power cut.
    return digest.hexdigest()


def _fetch(blob: Blob, get: Get, position: int, tick: Callable[[], None]) -> _Chunks:
    """Goes on from where a connection broke, for as long as attempts bring something."""
    failures = 0
    while position < blob.size:
        start, end = position, min(position + _RANGE_BYTES, blob.size)
        problem: Exception = DownloadError(f"{blob.label} ends too soon. Try again later.")
        try:
            with get({"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}) as reply:
                # A server may ignore the range, and send the whole file.
                offset = start if reply.status_code == httpx2.codes.PARTIAL_CONTENT else 0
                for chunk in reply.iter_bytes():
                    yield (wanted := chunk[position - offset : blob.size - offset])
                    position, offset = position + len(wanted), offset + len(chunk)
                    if position == blob.size:
                        return
        except httpx2.TransportError as error:
            problem = error
        failures = 0 if position > start else failures + 1
        if failures == len(_PAUSES_SECONDS):
            raise problem
        deadline = time.monotonic() + _PAUSES_SECONDS[failures]
        while time.monotonic() < deadline:
            time.sleep(_REPORT_SECONDS)
            tick()


def _read(path: Path, start: int) -> _Chunks:
    with path.open("rb") as file:
        file.seek(start)
        while chunk := file.read(_READ_BYTES):
            yield chunk


def _size(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_size
    return None

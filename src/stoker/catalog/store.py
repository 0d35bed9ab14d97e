"""Changing our own store, which has Ollama's layout.

A blob is kept for as long as a manifest names it. While a model is on its way, its manifest waits
under `pending`, where it keeps the blobs that have come, and says whose the partial ones are.
Manifests are written and blobs deleted under one lock.
"""

import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from stoker.catalog import ollama
from stoker.catalog.blobs import INCOMPLETE, Blob, DownloadError, is_held
from stoker.catalog.ollama_names import HOST, RegistryName

_MANIFESTS, _PENDING = "manifests", "pending"
_DIGEST = re.compile(rb"sha256:([0-9a-f]{64})")
_BLOB = re.compile(rf"sha256-([0-9a-f]{{64}})(?:{re.escape(INCOMPLETE)})?")
_ABANDONED_AFTER_SECONDS = 7 * 24 * 3600


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def is_ollamas(self) -> bool:
        """As with `--data-dir ~/.ollama`. It must then be left alone."""
        return any(
            os.path.realpath(self.folder / part) == os.path.realpath(theirs / part)
            for theirs in (*ollama.their_stores(), *ollama.usual_stores())
            for part in (_MANIFESTS, "blobs")
        )

    def models(self) -> dict[str, Path]:
        return dict(ollama.manifests_in(self.folder / _MANIFESTS))

    def unfinished(self) -> dict[str, Path]:
        return dict(ollama.manifests_in(self.folder / _PENDING))

    def blob(self, digest: str, size: int) -> Blob:
        sha256 = digest.removeprefix("sha256:")
        path = ollama.blob_in(self.folder, digest)
        return Blob(sha256[:12], sha256, size, path, self._lock(sha256))

    def begin(self, name: RegistryName, manifest: bytes) -> None:
        with self._locked():
            _write(self._place(_PENDING, name), manifest)

    def finish(self, name: RegistryName, manifest: bytes, blobs: list[Blob]) -> Path:
        """Makes the model appear, and deletes what only its earlier version needed."""
        with self._locked():
            if not all(blob.is_here for blob in blobs):
                raise DownloadError("it was deleted meanwhile. Pull it again.")
            pending, path = self._place(_PENDING, name), self._place(_MANIFESTS, name)
            _write(pending, manifest)  # Another pull of it may have finished, or seen an update.
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_file() and path.read_bytes() == manifest:
                pending.unlink()  # A newer date would make a server load the model again.
            else:
                pending.replace(path)
            with suppress(OSError):  # Windows keeps a loaded model's file. It goes next time.
                self._delete(self._unused_blobs(without=()))
        return path

    def is_downloading(self, name: str) -> bool:
        pending = _named(self.unfinished(), [name])
        return any(is_held(self._lock(each)) for path in pending for each in _digests(path))

    def files_of(self, names: Collection[str]) -> list[Path]:
        """All that goes with these models, abandoned downloads included. Manifests come first."""
        unfinished, long_ago = self.unfinished(), time.time() - _ABANDONED_AFTER_SECONDS
        abandoned = (path for path in unfinished.values() if path.lstat().st_mtime < long_ago)
        manifests = {*_named(self.models(), names), *_named(unfinished, names), *abandoned}
        return [*sorted(manifests), *self._unused_blobs(without=manifests)]

    def remove(self, names: Collection[str]) -> None:
        with self._locked():
            self._delete(self.files_of(names))

    def _unused_blobs(self, without: Collection[Path]) -> list[Path]:
        manifests = {*self.models().values(), *self.unfinished().values()}.difference(without)
        used = {digest for path in manifests for digest in _digests(path)}
        found = (_BLOB.fullmatch(path.name) for path in sorted(self.folder.glob("blobs/*")))
        return [
            self.folder / "blobs" / each[0]
            for each in found
            if each and each[1] not in used and not is_held(self._lock(each[1]))
        ]

    def _delete(self, paths: list[Path]) -> None:
        for path in paths:
            path.unlink(missing_ok=True)
        for part in (_MANIFESTS, _PENDING):
            for folder, _, _ in os.walk(self.folder / part, topdown=False):
                with suppress(OSError):
                    Path(folder).rmdir()

    def _place(self, part: str, name: RegistryName) -> Path:
        """A name that differs only in case is the same model."""
        known = _named(dict(ollama.manifests_in(self.folder / part)), [str(name)])
        return next(known, self.folder / part / HOST / name.namespace / name.model / name.tag)

    def _lock(self, name: str) -> Path:
        return self.folder / "locks" / f"{name}.lock"

    @contextmanager
    def _locked(self) -> Iterator[None]:
        (path := self._lock("manifests")).parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path):
            yield


def _named(manifests: dict[str, Path], names: Collection[str]) -> Iterator[Path]:
    wanted = set(map(str.lower, names))
    return (path for name, path in manifests.items() if name.lower() in wanted)


def _digests(manifest: Path) -> list[str]:
    """It is not parsed, so that even a damaged one keeps the blobs that it names."""
    with suppress(FileNotFoundError):
        return [digest.decode() for digest in _DIGEST.findall(manifest.read_bytes())]
    return []


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())

"""Quantised weights, made at a model's first start and mapped from the cache folder after that.

A file is named by its model's path, the weights at that path, and what was made of them. Its
access time is its last use. Whoever maps it holds a shared lock, and no such file is evicted.
"""

import logging
import os
import shutil
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from stoker.core.files import PARTIAL_SUFFIX, atomic_write, remove_abandoned
from stoker.core.memory import lock_in_memory
from stoker.core.models import WEIGHTS_FOLDER, LoadOptions
from stoker.formats.tensor_file import DamagedFileError, TensorFile, write_tensors

if sys.platform != "win32":  # Windows itself refuses to delete a file that is mapped.
    import fcntl

log = logging.getLogger(__name__)

FORMAT_VERSION = 3
"""Goes up whenever any back end would store other bytes for the same checkpoint."""

NamedTensors = Iterable[tuple[str, NDArray[Any]]]


def cached_weights(
    options: LoadOptions,
    model_path: Path,
    fingerprint: str,
    kind: str,
    convert: Callable[[], NamedTensors],
    *,
    resident: bool,
) -> TensorFile | None:
    """None if the cache cannot be written. `resident` is as for `TensorFile`.

    `fingerprint` is of the weights at `model_path`, and `kind` is all else that shapes the result.
    """
    cache, origin = _folder(options.cache_dir), _origin(model_path.resolve())
    path = cache / f"{origin}-{fingerprint}-{kind}"
    try:
        for earlier in cache.glob(f"{origin}-*"):
            if not earlier.name.startswith(f"{origin}-{fingerprint}-"):
                _remove_unless_used(earlier)
        # A model that was moved finds its file under the path that it came from.
        file = _first_sound(cache.glob(f"*-{fingerprint}-{kind}"), resident=resident)
        if file is None:
            _write(path, convert)
            file = _UsedFile(path, resident=resident)
    except OSError as error:
        log.warning(
            "The weights cannot be cached in %s (%s), so each start converts them again. "
            "Free some space or choose another --cache-dir.",
            cache,
            error.strerror,
        )
        return None
    if options.weight_cache_bytes is not None:
        _trim(cache, options.weight_cache_bytes)
    return file


def resident_weights(
    options: LoadOptions,
    model_path: Path,
    fingerprint: str,
    kind: str | None,
    convert: Callable[[], NamedTensors],
) -> Mapping[str, NDArray[Any]]:
    """For kernels that read them in place. With no `kind` they are not cached."""
    with np.errstate(all="ignore"):  # A weight that is not finite is reported if a reply meets it.
        cached = kind and cached_weights(
            options, model_path, fingerprint, kind, convert, resident=True
        )
        tensors = cached.tensors if cached else dict(convert())
    if options.mlock:
        lock_in_memory(tensors.values())
    return tensors


def copies_of(cache_dir: Path, real_path: Path) -> list[Path]:
    """What was made of the model's file or folder at that path."""
    return sorted(_folder(cache_dir).glob(f"{_origin(real_path)}-*"))


def _folder(cache_dir: Path) -> Path:
    return cache_dir / WEIGHTS_FOLDER / f"v{FORMAT_VERSION}"


def _origin(real_path: Path) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(real_path))


class _UsedFile(TensorFile):
    """It counts as in use until the last of its tensors is gone, or its process."""

    def __init__(self, path: Path, *, resident: bool) -> None:
        lock = path.open("rb")
        try:
            with suppress(OSError):  # The cache may be read-only, or on a disk without locks.
                if sys.platform != "win32":
                    fcntl.flock(lock, fcntl.LOCK_SH)
                os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
            super().__init__(path, resident=resident)
        except BaseException:
            lock.close()
            raise
        weakref.finalize(self._map, lock.close)


def _first_sound(paths: Iterable[Path], *, resident: bool) -> TensorFile | None:
    for path in paths:
        with suppress(OSError, DamagedFileError):
            return _UsedFile(path, resident=resident)
    return None


def _write(path: Path, convert: Callable[[], NamedTensors]) -> None:
    what = "the vision tower's weights" if path.suffix == ".tower" else "the weights"
    log.info("Converting %s. Later starts reuse them.", what)
    for version in range(1, FORMAT_VERSION):
        shutil.rmtree(path.parent.with_name(f"v{version}"), ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(path.parent)
    with atomic_write(path) as file:
        write_tensors(file, convert())


def _trim(cache: Path, cap_bytes: int) -> None:
    files = []
    for path in cache.glob("*"):
        with suppress(OSError):
            if path.suffix != PARTIAL_SUFFIX:
                status = path.stat()
                files.append((status.st_atime_ns, status.st_size, path))
    used = sum(size for _, size, _ in files)
    for _, size, path in sorted(files):
        if used > cap_bytes and _remove_unless_used(path):
            used -= size


def _remove_unless_used(path: Path) -> bool:
    with suppress(OSError):
        if sys.platform == "win32":
            path.unlink()
        else:
            with path.open("r+b") as file:  # NFS locks only what may be written.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
    return not path.exists()

"""Reading models' files as people really save them, and writing ours so that none is half done."""

import json
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import xxhash

from stoker.core.errors import ModelError
from stoker.core.requests import Json

PARTIAL_SUFFIX = ".partial"
_ABANDONED_AFTER_SECONDS = 600
_LFS_POINTER = b"version https://git-lfs"
_SAMPLES, _SAMPLE_BYTES = 64, 4096


def require_file(path: Path) -> Path:
    """Refuses a model's file that is missing, unreadable, or only a Git LFS pointer."""
    try:
        with path.open("rb") as file:
            head = file.read(len(_LFS_POINTER))
    except FileNotFoundError:
        raise ModelError(f"{path} is missing. Download or copy the model again.") from None
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    if head == _LFS_POINTER:
        raise ModelError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull` there.")
    return path


def read_json(path: Path, *, optional: bool = False) -> Json:
    if optional and not path.exists():
        return {}
    value = read_json_value(path)
    if not isinstance(value, dict):
        raise ModelError(f"{path} should hold a JSON object. Fix or download it again.")
    return value


def read_json_value(path: Path) -> Any:
    try:
        return json.loads(require_file(path).read_bytes())
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON: {error}. Fix or download it again.") from None


def safetensors_files(folder: Path) -> list[Path]:
    """The files that should hold a folder's weights, whole or sharded."""
    index = read_json(folder / "model.safetensors.index.json", optional=True)
    names = sorted(set(index.get("weight_map", {}).values())) or ["model.safetensors"]
    return [folder / name for name in names]


def fingerprint_files(paths: Iterable[Path]) -> str:
    """Changes when any file does. Gigabytes are too slow to hash at each start, so it samples."""
    digest = xxhash.xxh3_128()
    for path in sorted(paths):
        status = path.stat()
        digest.update(f"{path.name}:{status.st_size}:{status.st_mtime_ns}".encode())
        with path.open("rb") as file:
            for sample in range(_SAMPLES):
                file.seek(status.st_size * sample // _SAMPLES)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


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

"""Reading models' files as people really save them."""

import json
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from stoker.core.errors import ModelError
from stoker.core.requests import Json

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LFS_POINTER = b"version https://git-lfs"
_DIGEST = re.compile(r"sha256-[0-9a-f]{64}")
_SAMPLES, _SAMPLE_BYTES = 64, 4096


def require_file(path: Path) -> Path:
    """Refuses a model's file that is missing, unreadable, or only a Git LFS pointer."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # To open a pipe would be to wait for ever.
            raise ModelError(f"{path} should be a file, and is not.")
        with path.open("rb") as file:
            head = file.read(len(_LFS_POINTER))
    except FileNotFoundError:
        if path.is_symlink():
            raise ModelError(
                f"{path} is a link to {path.readlink()}, which is missing. Restore that file. To "
                "copy a folder of links, use `cp -rL`."
            ) from None
        raise ModelError(
            f"{path} is missing. Copy it from where the model came from, or finish the download."
        ) from None
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    if head == _LFS_POINTER:
        raise ModelError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull` there.")
    return path


def read_text(path: Path) -> str:
    """Windows editors add a byte-order mark, and PowerShell writes UTF-16."""
    data = require_file(path).read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise ModelError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_json(path: Path, *, optional: bool = False) -> Json:
    if optional and not os.path.lexists(path):
        return {}
    value = read_json_value(path)
    if not isinstance(value, dict):
        raise ModelError(f"{path} should hold a JSON object, in braces.")
    return value


def read_json_value(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        # Any other fault comes from an edit, which a download would undo.
        cut_short = error.pos >= len(text) or error.msg.startswith("Unterminated string")
        cure = "If it was cut short, download it again." if cut_short else "Correct it there."
        raise ModelError(f"{path} is not valid JSON: {error}. {cure}") from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}.") from None


def read_into(array: "NDArray[Any]", path: Path, offset: int) -> None:
    """Fills a contiguous array from a file, none of which stays mapped."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            count = file.readinto(array.reshape(-1).view("u1").data)
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    if count < array.nbytes:
        raise ModelError(f"{path} was cut short while it was being read. Load it again.")


def written_at(path: Path, status: os.stat_result) -> int:
    """0 for a file that is named by its digest. Ollama touches one whenever a model reuses it."""
    return 0 if _DIGEST.fullmatch(path.name) else status.st_mtime_ns


def fingerprint_files(paths: Iterable[Path]) -> str:
    """Changes when any file does. Gigabytes are too slow to hash at each start, so it samples."""
    digest = xxhash.xxh3_128()
    for path in sorted(paths):
        status = path.stat()
        digest.update(f"{path.name}:{status.st_size}:{written_at(path, status)}".encode())
        with path.open("rb") as file:
            for sample in range(_SAMPLES):
                file.seek(status.st_size * sample // _SAMPLES)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()

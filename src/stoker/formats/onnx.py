"""The files of an ONNX model. One over 2 GB keeps its tensors outside the graph's own."""

import mmap
import re
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from stoker.core.errors import ModelError
from stoker.formats.files import require_file

_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff]\x01)")
"""In protobuf's encoding: the key of that entry of a tensor's `external_data`, and its length."""


def external_data(path: Path) -> list[Path]:
    """The files that a graph names, whether or not they are there."""
    status = require_file(path).stat()
    if not status.st_size:
        raise ModelError(f"{path} is empty. Download it again.")
    return [path.parent / name for name in _locations(path, status.st_size, status.st_mtime_ns)]


@lru_cache(maxsize=1024)
def _locations(path: Path, *_version: int) -> list[str]:
    """A folder is listed again and again, and this reads the whole graph."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # Below 256, the first byte of a length is the length itself.
        found = {data[each.end() : each.end() + each[1][0]] for each in _LOCATION.finditer(data)}
    names = sorted(name.decode(errors="replace") for name in found)
    for name in names:
        place = PureWindowsPath(name)  # It knows both kinds of slash.
        if place.anchor or ".." in place.parts or not name.isprintable():
            raise ModelError(
                f"{path} keeps tensors in {name!r}, outside its folder. Export the model again."
            )
    return names

"""The image files that a user attaches. They are read here, since a server reads no path."""

import base64
import mimetypes
import os
import re
from collections.abc import Iterator
from pathlib import Path

from stoker.core.errors import StokerError
from stoker.core.requests import Json

# The kinds that the server refuses are here too, so that it can say how to convert them.
_ENDING = re.compile(
    r"\.(?:png|jpe?g|webp|gif|hei[cf]|avif|bmp|tiff?)(?![\w/]|\.\w)", re.IGNORECASE
)
_BEGINNING = re.compile(r"(?<![^\s'\"(])(?=\S)")
_LONGEST_PATH = 1024
_QUOTES = ("'", '"')


def image_part(path: Path) -> Json:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise StokerError(f"Cannot read the image {path}: {error.strerror}.") from None
    kind = mimetypes.guess_type(path.name)[0] or "application/octet-stream"
    url = f"data:{kind};base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def split_image_paths(text: str) -> tuple[str, list[Path]]:
    """The text without the paths of existing images, and those, as typed or dragged in."""
    kept, paths, position = [], [], 0
    for ending in _ENDING.finditer(text):
        end = ending.end()
        for start, path in _readings(text, max(position, end - _LONGEST_PATH), end):
            if os.path.isfile(path):  # noqa: PTH113  (Path's own raises for a name that is too long.)
                quoted = (
                    text[start - 1 : start] in _QUOTES and text[start - 1] == text[end : end + 1]
                )
                kept.append(text[position : start - quoted].rstrip(" "))
                paths.append(Path(path))
                position = end + quoted
                break
    return ("".join([*kept, text[position:]]).strip() if paths else text), paths


def _readings(text: str, earliest: int, end: int) -> Iterator[tuple[int, str]]:
    """The longest first, since a name may have spaces. A terminal escapes those with `\\`."""
    for beginning in _BEGINNING.finditer(text, earliest, end):
        typed = text[beginning.start() : end]
        for name in (typed, re.sub(r"\\(.)", r"\1", typed)):
            yield beginning.start(), os.path.expanduser(name)  # noqa: PTH111  (Nor does this raise.)

"""The image files that a user attaches. They are read here, since a server reads no path."""

import base64
import mimetypes
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.request import url2pathname

from stoker.core.errors import StokerError
from stoker.core.requests import Json

# The kinds that the server refuses are here too, so that it can say how to convert them.
_ENDING = re.compile(
    r"\.(?:png|jpe?g|webp|gif|hei[cf]|avif|bmp|tiff?|pdf)(?![\w/]|\.\w)", re.IGNORECASE
)
_BEGINNING = re.compile(r"(?<![^\s'\"(])(?=\S)")
_PART = re.compile(r"^messages\[\d+\]\.content\[(\d+)\]")
_LONGEST_PATH = 1024
_QUOTES = ("'", '"')


@dataclass(frozen=True, slots=True)
class Attached:
    name: str
    """As the user knows it."""
    url: str

    @classmethod
    def read(cls, name: str) -> Self:
        """A remote URL is left for the server to fetch, if it may."""
        if name.lower().startswith(("http://", "https://")):
            return cls(name, name)
        try:
            return cls.of(name, Path(_as_path(name)).read_bytes())
        except OSError as error:
            raise StokerError(f"Cannot read the image {name}: {error.strerror}.") from None

    @classmethod
    def of(cls, name: str, data: bytes) -> Self:
        kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
        return cls(name, f"data:{kind};base64,{base64.b64encode(data).decode()}")

    def part(self, detail: str) -> Json:
        return {"type": "image_url", "image_url": {"url": self.url, "detail": detail}}


def with_names(error: str, images: Sequence[Attached]) -> str:
    """The server knows the newest message's images only by their places."""

    def name(found: re.Match[str]) -> str:
        return images[int(found[1])].name if int(found[1]) < len(images) else found[0]

    return _PART.sub(name, error)


def names_an_image(text: str) -> bool:
    return bool(_ENDING.search(text))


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
    """The longest first, since a name may have spaces. A terminal escapes or quotes those."""
    for beginning in _BEGINNING.finditer(text, earliest, end):
        typed = text[beginning.start() : end]
        for name in (typed, re.sub(r"\\(.)", r"\1", typed), typed.replace("'\\''", "'")):
            yield beginning.start(), _as_path(name)


def _as_path(name: str) -> str:
    if name.startswith("file:///"):
        return url2pathname(name.removeprefix("file://"))
    return os.path.expanduser(name)  # noqa: PTH111  (Path's own may raise.)

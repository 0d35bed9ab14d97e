"""What a GGUF file says about itself, read without llama.cpp and without the weights."""

import math
import mmap
import re
import struct
from collections.abc import Container, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stoker.core.errors import ModelError
from stoker.formats.files import require_file

MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_PART_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_DEFAULT_ALIGNMENT = 32
_MOST_DIMENSIONS = 4
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_LENGTH = struct.Struct("<Q")
# fmt: off
_BITS_PER_WEIGHT = {
    0: 32, 1: 16, 2: 4.5, 3: 5, 6: 5.5, 7: 6, 8: 8.5, 10: 2.625, 11: 3.4375, 12: 4.5, 13: 5.5,
    14: 6.5625, 20: 4.5, 23: 4.25, 30: 16, 39: 4.25,
}
# fmt: on
"""By ggml's number for the common types. Any other takes at least one bit."""


@dataclass(frozen=True, slots=True)
class Gguf:
    parts: tuple[Path, ...]
    """In order. Most models have one."""
    metadata: Mapping[str, Any]
    """Lists of numbers are memory views. Lists of strings are left out unless asked for."""
    tensors: frozenset[str]
    size: int

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", ""))

    @property
    def context(self) -> int | None:
        """What the model was trained for."""
        length = self.setting("context_length")
        return length if isinstance(length, int) and length > 0 else None

    def setting(self, name: str) -> Any:
        """A value that is filed under the architecture's name, or None."""
        return self.metadata.get(f"{self.architecture}.{name}")


def read_gguf(path: Path, *, lists: Container[str] = ()) -> Gguf:
    """Takes any part of a model. Refuses one that is damaged, cut short or incomplete.

    `lists` names the lists of strings to read. Their items are bytes.
    """
    named = _read_part(path, lists)
    paths = _parts(path, named.metadata.get("split.count"))
    parts = [named if each == path else _read_part(each, lists) for each in paths]
    tensors = frozenset().union(*(part.tensors for part in parts))
    return Gguf(paths, parts[0].metadata, tensors, sum(part.size for part in parts))


def _parts(path: Path, count: object) -> tuple[Path, ...]:
    if not isinstance(count, int) or count < 2:
        return (path,)
    name = _PART_NAME.fullmatch(path.name)
    if not name or int(name[2]) != count:
        raise ModelError(
            f"{path} is one of {count} parts of a model, and the others are found by name. Name "
            f"them NAME-00001-of-{count:05}.gguf and so on."
        )
    return tuple(
        path.with_name(f"{name[1]}-{number:05}-of-{count:05}.gguf")
        for number in range(1, count + 1)
    )


def _read_part(path: Path, lists: Container[str]) -> Gguf:
    with require_file(path).open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise ModelError(f"{path} is not a GGUF file. Check the name, and where it came from.")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                return _parse(path, _Reader(data), lists)
            except (struct.error, LookupError, OverflowError, ValueError):
                raise ModelError(
                    f"{path} is damaged or cut short: its header cannot be read. Download it again."
                ) from None


def _parse(path: Path, reader: "_Reader", lists: Container[str]) -> Gguf:
    version, tensor_count, value_count = reader.numbers("IQQ")
    if version not in _VERSIONS:
        raise ModelError(
            f"{path} has GGUF version {version}, and llama.cpp reads versions 2 and 3 in "
            "little-endian order. Download a current conversion of the model."
        )
    reader.expect(tensor_count + value_count)
    values = [reader.entry(lists) for _ in range(value_count)]
    metadata = {key: value for key, value in values if value is not None}
    ends = dict(reader.tensor() for _ in range(tensor_count))
    alignment = metadata.get("general.alignment", _DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment < 1:
        raise ValueError(alignment)
    needed = reader.position + -reader.position % alignment + max(ends.values()) if ends else 0
    if reader.size < needed:
        raise ModelError(
            f"{path} is cut short: it has {reader.size:,} of at least {needed:,} bytes. "
            "Download it again."
        )
    return Gguf((path,), metadata, frozenset(ends), reader.size)


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self.size = len(data)
        self.position = len(MAGIC)

    def expect(self, count: int) -> None:
        """A damaged count must fail at once, not after gigabytes have been read as its items."""
        if count > min(self.size - self.position, 2**26):
            raise ValueError(count)

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self._take(struct.calcsize(f"<{layout}")))

    def string(self) -> str:
        return self._take(*self.numbers("Q")).decode(errors="replace")

    def entry(self, lists: Container[str]) -> tuple[str, Any]:
        key = self.string()
        return key, self._value(skip_strings=key not in lists)

    def _value(self, *, skip_strings: bool) -> Any:
        [kind] = self.numbers("I")
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            return self.numbers(_NUMBERS[kind])[0]
        kind, count = self.numbers("IQ")
        if kind == _STRING:
            return self._strings(count, skip=skip_strings)
        layout: Any = _NUMBERS[kind]
        return memoryview(self._take(count * struct.calcsize(layout))).cast(layout)

    def tensor(self) -> tuple[str, int]:
        """Its name, and how far into the data it reaches at least."""
        name, [dimensions] = self.string(), self.numbers("I")
        if dimensions > _MOST_DIMENSIONS:
            raise ValueError(dimensions)
        *shape, kind, offset = self.numbers(f"{dimensions}QIQ")
        return name, offset + int(math.prod(shape) * _BITS_PER_WEIGHT.get(kind, 1)) // 8

    def _take(self, count: int) -> bytes:
        self.expect(count)
        self.position += count
        return self._data[self.position - count : self.position]

    def _strings(self, count: int, *, skip: bool) -> list[bytes] | None:
        self.expect(count)
        data, end, read = self._data, self.position, _LENGTH.unpack_from
        strings = []
        for _ in range(count):
            start = end + _LENGTH.size
            end = start + read(data, end)[0]
            if not skip and end <= self.size:
                strings.append(data[start:end])
        self.position = end
        return None if skip else strings

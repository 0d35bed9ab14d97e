"""What a GGUF file says about itself, read without llama.cpp and without the weights."""

import math
import mmap
import re
import struct
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from stoker.core.errors import ModelError
from stoker.formats.files import require_file
from stoker.formats.ggml_types import GGML_TYPES, type_name

MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_PART_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_DEFAULT_ALIGNMENT = 32
_MOST_DIMENSIONS = 4
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_LENGTH = struct.Struct("<Q")
_MOST_TYPES = 1024
"""ggml has about 40, and its forks number theirs in the hundreds."""
_PAIRED_MXFP4 = 4
"""ggml gave up this type's number before GGUF began. Ollama took it for its first gpt-oss."""

_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True)
class GgufTensor:
    file: Path
    offset: int
    """From the start of that file."""
    shape: tuple[int, ...]
    """In NumPy's order, so a row's length is last."""
    type: str
    """ggml's name, such as Q4_K. One that `GGML_TYPES` lacks is named by its number."""
    paired: bool = False
    """MXFP4 whose bytes hold neighbouring codes, as in safetensors. It is read as ggml's."""

    @property
    def size(self) -> int:
        """In bytes. For an unknown type it is a lower bound, of one bit a weight."""
        weights, kind = math.prod(self.shape), GGML_TYPES.get(self.type)
        return weights // kind.block_weights * kind.block_bytes if kind else weights // 8


@dataclass(frozen=True, slots=True)
class Gguf:
    parts: tuple[Path, ...]
    """In order. Most models have one."""
    metadata: Mapping[str, Any]
    """Lists of numbers are memory views. Lists of strings are left out unless asked for."""
    tensors: Mapping[str, GgufTensor]
    size: int

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", ""))

    @property
    def context(self) -> int | None:
        """What the model was trained for."""
        length = self.setting("context_length")
        return length if isinstance(length, int) and length > 0 else None

    @property
    def settings(self) -> dict[str, Any]:
        """All that is filed under the architecture's name, without that name."""
        prefix = f"{self.architecture}."
        own = (item for item in self.metadata.items() if item[0].startswith(prefix))
        return {key.removeprefix(prefix): value for key, value in own}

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
    tensors = _unique(path, (each for part in parts for each in part.tensors.items()))
    if len(parts) > 1:
        _check_split(parts, len(tensors))
    return Gguf(paths, parts[0].metadata, tensors, sum(part.size for part in parts))


def _damaged(path: Path, cause: str) -> ModelError:
    return ModelError(f"{path} is damaged: {cause}. Download it again.")


def _unique(path: Path, entries: Iterable[tuple[str, _Value]]) -> dict[str, _Value]:
    found: dict[str, _Value] = {}
    for name, value in entries:
        if name in found:
            raise _damaged(path, f"it holds {name!r} twice")
        found[name] = value
    return found


def _check_split(parts: list[Gguf], tensors: int) -> None:
    for index, part in enumerate(parts):
        truth = {"split.no": index, "split.count": len(parts), "split.tensors.count": tensors}
        for key, value in truth.items():
            if (stated := part.metadata.get(key, value)) != value:
                raise ModelError(
                    f"{part.parts[0]} does not fit the model's other parts: its {key} is "
                    f"{stated!r}, not {value}. Download all the parts again, from one place."
                )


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
            f"{path} has GGUF version {version}, and only versions 2 and 3 in little-endian "
            "order are read. Download a current conversion of the model."
        )
    reader.expect(tensor_count + value_count)
    values = _unique(path, (reader.entry(lists) for _ in range(value_count)))
    metadata = {key: value for key, value in values.items() if value is not None}
    listed = _unique(path, (reader.tensor(path) for _ in range(tensor_count)))
    alignment = metadata.get("general.alignment", _DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment < 1 or alignment.bit_count() > 1:
        raise _damaged(path, f"its alignment is {alignment!r}, and should be a power of two")
    for name, tensor in listed.items():
        _check_shape(name, tensor)
    start = reader.position + -reader.position % alignment
    needed = start + _data_size(listed, alignment)
    if listed and reader.size < needed:
        raise ModelError(
            f"{path} is cut short: it has {reader.size:,} of at least {needed:,} bytes. "
            "Download it again."
        )
    tensors = {name: replace(each, offset=start + each.offset) for name, each in listed.items()}
    return Gguf((path,), metadata, tensors, reader.size)


def _check_shape(name: str, tensor: GgufTensor) -> None:
    shape, kind = list(tensor.shape), GGML_TYPES.get(tensor.type)
    if not 0 < math.prod(shape) < 2**63:
        raise _damaged(tensor.file, f"the tensor {name!r} has the impossible shape {shape}")
    if kind and math.prod(shape[-1:]) % kind.block_weights:
        raise _damaged(
            tensor.file,
            f"the tensor {name!r} has the shape {shape}, but a row of {tensor.type} is made of "
            f"blocks of {kind.block_weights}",
        )


def _data_size(tensors: Mapping[str, GgufTensor], alignment: int) -> int:
    """Tensors lie end to end, so a false offset, shape or type shows as an overlap or a gap."""
    end, end_is_known, before = 0, True, "the header"
    for name, tensor in sorted(tensors.items(), key=lambda each: each[1].offset):
        about = f"the tensor {name!r}"
        if tensor.offset % alignment:
            raise _damaged(tensor.file, f"the offset of {about} is no multiple of {alignment}")
        if tensor.offset < end:
            raise _damaged(tensor.file, f"{about} overlaps {before}")
        if end_is_known and (gap := tensor.offset - end) >= alignment:
            raise _damaged(tensor.file, f"there is a gap of {gap:,} bytes from {before} to {about}")
        end, end_is_known, before = tensor.offset + tensor.size, tensor.type in GGML_TYPES, about
    return end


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

    def tensor(self, path: Path) -> tuple[str, GgufTensor]:
        """Its offset is as stored, from the start of the data."""
        name, [dimensions] = self.string(), self.numbers("I")
        if dimensions > _MOST_DIMENSIONS:
            raise _damaged(path, f"the tensor {name[:64]!r} has {dimensions:,} dimensions")
        *shape, kind, offset = self.numbers(f"{dimensions}QIQ")
        if kind >= _MOST_TYPES:
            raise _damaged(path, f"the tensor {name[:64]!r} has the impossible type {kind}")
        paired = kind == _PAIRED_MXFP4
        named = "MXFP4" if paired else type_name(kind)
        return name, GgufTensor(path, offset, tuple(reversed(shape)), named, paired)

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

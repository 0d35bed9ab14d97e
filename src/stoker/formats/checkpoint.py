"""A folder of safetensors, whole or sharded, read one tensor at a time."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from stoker.core.errors import ModelError
from stoker.core.requests import Json
from stoker.formats.files import fingerprint_files, read_into
from stoker.formats.floats import NUMPY_FLOATS, numpy_type
from stoker.formats.weight_files import refuse_adapter, safetensors_files

WRAPPERS = (
    r"^(?:_orig_mod\.|module\.|base_model\.model\.)+",
    r"_(?:orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.",
)
"""What torch.compile, DDP, FSDP and PEFT leave in the names of a model that was saved wrapped."""
_WRAPPER = re.compile("|".join(WRAPPERS))
_ROWS_AT_ONCE = 4096


class Safetensors:
    """Some files of a folder. Their tensors go by the names that they have in the bare model."""

    def __init__(self, folder: Path, files: list[Path]) -> None:
        self.folder = folder
        self.files = files
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.types: dict[str, str] = {}
        """In safetensors' words, such as BF16."""
        self._homes: dict[str, tuple[Path, str, int]] = {}
        for path in self.files:
            self._list(path)

    def read(self, name: str, rows: slice = slice(None)) -> NDArray[Any]:
        """Some of its first axis, in the type it is stored in. None of the file stays mapped."""
        path, _, offset = self._homes[name]
        shape, kind = self.shapes[name], self.types[name]
        start, stop, _ = rows.indices(shape[0] if shape else 1)
        tensor = np.empty((stop - start, *shape[1:]) if shape else (), numpy_type(kind))
        read_into(tensor, path, offset + start * math.prod(shape[1:]) * tensor.itemsize)
        return tensor

    def holds_floats(self, name: str) -> bool:
        return self.types[name] in NUMPY_FLOATS

    def are_equal(self, first: str, second: str) -> bool:
        """For two matrices of one shape. It holds a few rows of each at a time."""
        return all(map(np.array_equal, self._blocks(first), self._blocks(second)))

    def _blocks(self, name: str) -> Iterator[NDArray[np.float32]]:
        for start in range(0, self.shapes[name][0], _ROWS_AT_ONCE):
            yield self.read(name, slice(start, start + _ROWS_AT_ONCE)).astype(np.float32)

    def _list(self, path: Path) -> None:
        header, start = _header(path)
        for stored, tensor in sorted(header.items()):
            name = _WRAPPER.sub("", stored)
            if name in self._homes and (other := self._homes[name][1]) != stored:
                raise ModelError(
                    f"The weights in {self.folder} hold both {other} and {stored}, which name "
                    "one tensor. Save the model again with one of them."
                )
            self.shapes[name], self.types[name] = tuple(tensor["shape"]), tensor["dtype"]
            self._homes[name] = path, stored, start + tensor["data_offsets"][0]


class Checkpoint(Safetensors):
    """A whole model's."""

    def __init__(self, folder: Path) -> None:
        refuse_adapter(folder)
        files = safetensors_files(folder)
        self.fingerprint = fingerprint_files(files)
        super().__init__(folder, files)


def _header(path: Path) -> tuple[Json, int]:
    """Its tensors, and where their data starts. The library checks them, but reads no FP8."""
    try:
        with safe_open(path, "np"), path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            header.pop("__metadata__", None)
            return header, file.tell()
    except SafetensorError as error:
        raise ModelError(f"{path} is damaged or cut short ({error}). Download it again.") from None

"""A folder of safetensors, whole or sharded, read one tensor at a time."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from stoker.core.errors import ModelError
from stoker.formats.files import fingerprint_files
from stoker.formats.floats import NUMPY_FLOATS, load_float_type
from stoker.formats.weight_files import refuse_adapter, safetensors_files

WRAPPERS = (
    r"^(?:_orig_mod\.|module\.|base_model\.model\.)+",
    r"_(?:orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.",
)
"""What torch.compile, DDP, FSDP and PEFT leave in the names of a model that was saved wrapped."""
_WRAPPER = re.compile("|".join(WRAPPERS))
_ROWS_AT_ONCE = 4096


class Checkpoint:
    """Its tensors go by the names that they have in the bare model."""

    def __init__(self, folder: Path) -> None:
        refuse_adapter(folder)
        self.folder = folder
        self.files = safetensors_files(folder)
        self.fingerprint = fingerprint_files(self.files)
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.types: dict[str, str] = {}
        """In safetensors' words, such as BF16."""
        self._homes: dict[str, tuple[Path, str]] = {}
        for path in self.files:
            self._list(path)

    def read(self, name: str) -> NDArray[Any]:
        """In the type it is stored in. The file is opened each time, so none of it stays mapped."""
        path, stored = self._home_to_read(name)
        with _opened(path) as file:
            tensor: NDArray[Any] = file.get_tensor(stored)
        return tensor

    def holds_floats(self, name: str) -> bool:
        return self.types[name] in NUMPY_FLOATS

    def are_equal(self, first: str, second: str) -> bool:
        """For two matrices of one shape. It holds a few rows of each at a time."""
        return all(map(np.array_equal, self._blocks(first), self._blocks(second)))

    def _blocks(self, name: str) -> Iterator[NDArray[np.float32]]:
        path, stored = self._home_to_read(name)
        rows = self.shapes[name][0]
        for start in range(0, rows, _ROWS_AT_ONCE):
            with _opened(path) as file:
                block = file.get_slice(stored)[start : min(start + _ROWS_AT_ONCE, rows)]
            yield block.astype(np.float32)

    def _home_to_read(self, name: str) -> tuple[Path, str]:
        if self.holds_floats(name):
            load_float_type(self.types[name])
        return self._homes[name]

    def _list(self, path: Path) -> None:
        with _opened(path) as file:
            for stored in file.keys():  # noqa: SIM118  (not a mapping)
                name, tensor = _WRAPPER.sub("", stored), file.get_slice(stored)
                if name in self._homes and (other := self._homes[name][1]) != stored:
                    raise ModelError(
                        f"The weights in {self.folder} hold both {other} and {stored}, which name "
                        "one tensor. Save the model again with one of them."
                    )
                self.shapes[name] = tuple(tensor.get_shape())
                self.types[name] = tensor.get_dtype()
                self._homes[name] = path, stored


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "np") as file:
            yield file
    except SafetensorError as error:
        raise ModelError(f"{path} is damaged or cut short ({error}). Download it again.") from None

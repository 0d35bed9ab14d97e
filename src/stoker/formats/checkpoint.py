"""A folder of safetensors, whole or sharded, read one tensor at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.files import fingerprint_files, require_file, safetensors_files

_FLOAT_TYPES = {"F64", "F32", "F16", "BF16"}


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        files = [require_file(path) for path in safetensors_files(folder)]
        self.fingerprint = fingerprint_files(files)
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._homes: dict[str, Path] = {}
        for path in files:
            self._list(path)

    def read(self, name: str) -> NDArray[np.floating[Any]]:
        """In the type it is stored in. The file is opened each time, so none of it stays mapped."""
        with _opened(self._homes[name]) as file:
            tensor: NDArray[np.floating[Any]] = file.get_tensor(name)
        return tensor

    def _list(self, path: Path) -> None:
        with _opened(path) as file:
            for name in file.keys():  # noqa: SIM118  (not a mapping)
                tensor = file.get_slice(name)
                if tensor.get_dtype() not in _FLOAT_TYPES:
                    raise UnsupportedModelError(
                        f"The tensor {name} is stored as {tensor.get_dtype()}. Safetensors that "
                        "are already quantised are not implemented; use the original model."
                    )
                self.shapes[name] = tuple(tensor.get_shape())
                self._homes[name] = path


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "np") as file:
            yield file
    except SafetensorError as error:
        raise ModelError(f"{path} is damaged or cut short ({error}). Download it again.") from None

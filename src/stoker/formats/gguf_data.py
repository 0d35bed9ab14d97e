"""The values of a GGUF file's tensors. They are read, so that none of the file stays mapped."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import ModelError
from stoker.formats.floats import load_float_type
from stoker.formats.gguf import GgufTensor

FLOAT_TYPES = frozenset({"F32", "F16", "BF16"})


def read_rows(tensor: GgufTensor, rows: slice = slice(None)) -> NDArray[np.uint8]:
    """[rows, bytes a row], as stored. Each item of a vector of floats counts as a row."""
    start, stop, _ = rows.indices(tensor.shape[0])
    row_bytes = tensor.size // tensor.shape[0]
    data = np.empty((stop - start, row_bytes), np.uint8)
    try:
        with tensor.file.open("rb") as file:
            file.seek(tensor.offset + start * row_bytes)
            count = file.readinto(data.data)
    except OSError as error:
        raise ModelError(f"{tensor.file} cannot be read: {error.strerror}.") from None
    if count < data.size:
        raise ModelError(f"{tensor.file} was cut short while it was being read. Load it again.")
    return data


def dequantise(rows: NDArray[np.uint8], kind: str) -> NDArray[np.floating[Any]]:
    """Floats keep their type, and blocks become float32."""
    floats: NDArray[np.floating[Any]]
    if kind in FLOAT_TYPES:
        floats = rows.view(load_float_type(kind))
    else:
        import gguf

        floats = gguf.dequantize(rows, gguf.GGMLQuantizationType[kind])
    return floats


def as_q8_0(floats: NDArray[np.floating[Any]]) -> NDArray[np.uint8]:
    import gguf

    with np.errstate(all="ignore"):  # What is not finite shows in the scales.
        rows: NDArray[np.uint8] = gguf.quantize(
            floats.astype(np.float32), gguf.GGMLQuantizationType.Q8_0
        )
    return rows

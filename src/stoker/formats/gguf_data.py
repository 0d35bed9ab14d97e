"""The values of a GGUF file's tensors. They are read, so that none of the file stays mapped."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.formats.files import read_into
from stoker.formats.floats import numpy_type
from stoker.formats.ggml_types import GGML_TYPES
from stoker.formats.gguf import GgufTensor

FLOAT_TYPES = frozenset({"F32", "F16", "BF16"})


def read_rows(tensor: GgufTensor, rows: slice = slice(None)) -> NDArray[np.uint8]:
    """Some of its first axis, as [rows, bytes a row]. An item of a vector counts as a row."""
    start, stop, _ = rows.indices(tensor.shape[0])
    row_bytes = tensor.size // tensor.shape[0]
    data = np.empty((stop - start, row_bytes), np.uint8)
    read_into(data, tensor.file, tensor.offset + start * row_bytes)
    if tensor.paired:
        codes = data.reshape(-1, GGML_TYPES[tensor.type].block_bytes)[:, 1:]
        codes[:] = unpaired(codes)
    return data


def unpaired(codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """MXFP4's 16 bytes of neighbouring codes, as ggml has them: a byte's two lie 16 apart."""
    halves = np.ascontiguousarray(codes).view(np.uint64)  # So that NumPy's loops are long.
    first, second, low = halves[..., 0], halves[..., 1], np.uint64(0x0F0F0F0F0F0F0F0F)
    even, odd = first & low | (second & low) << 4, first >> 4 & low | second & ~low
    return np.stack([even.view(np.uint8), odd.view(np.uint8)], -1).reshape(codes.shape)


def dequantise(rows: NDArray[np.uint8], kind: str) -> NDArray[np.floating[Any]]:
    """Floats keep their type, and blocks become float32."""
    floats: NDArray[np.floating[Any]]
    if kind in FLOAT_TYPES:
        floats = rows.view(numpy_type(kind))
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

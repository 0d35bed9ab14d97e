"""The types of float in which weights are stored."""

from typing import Any

import numpy as np

NUMPY_FLOATS = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
"""From the names that safetensors and ggml share, to NumPy's."""
_NEED_SCALES = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "U8": "uint8"}


def numpy_type(name: str) -> np.dtype[Any]:
    if name.startswith(("BF16", "F8")):  # NumPy knows these only after the import.
        import ml_dtypes  # noqa: F401  (it takes a second, which a start from the cache is spared)
    return np.dtype((NUMPY_FLOATS | _NEED_SCALES)[name])

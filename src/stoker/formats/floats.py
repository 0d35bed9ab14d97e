"""The types of float in which weights are stored."""

from typing import Any

import numpy as np

NUMPY_FLOATS = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
"""From the names that safetensors and ggml share, to NumPy's."""


def load_float_type(name: str) -> np.dtype[Any]:
    """NumPy knows bfloat16 only after this."""
    if name == "BF16":
        import ml_dtypes  # noqa: F401  (it takes a second, which a start from the cache is spared)
    return np.dtype(NUMPY_FLOATS[name])

"""A decoder's tensors as the graph wants them: projections fused, and at int8 quantised."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.weight_cache import NamedTensors, cached_weights
from stoker.core.models import LoadOptions
from stoker.models.tensors import DecoderTensors

_ROWS_AT_ONCE = 512


class Weights:
    """Tensors by name. An int8 matrix `x.weight` comes with `x.scale`, one for each row."""

    def __init__(self, folder: Path, source: DecoderTensors, options: LoadOptions) -> None:
        self._file = None
        if options.precision == "int8":
            self._file = cached_weights(
                options,
                folder,
                source.fingerprint,
                "int8.openvino",
                lambda: _convert(source, options),
                resident=False,
            )
        self.tensors: Mapping[str, NDArray[Any]] = (
            self._file.tensors if self._file else dict(_convert(source, options))
        )

    def passing_through(self) -> AbstractContextManager[None]:
        """OpenVINO repacks each matrix for its kernels, after which ours need not be resident."""
        return self._file.releasing() if self._file else nullcontext()


def _convert(source: DecoderTensors, options: LoadOptions) -> NamedTensors:
    done = 0
    for name, tensor in _regroup(source):
        if options.precision == "int8" and tensor.ndim == 2:
            values, scales = _quantise(tensor)
            yield name, values
            yield name.removesuffix("weight") + "scale", scales
        else:
            yield name, tensor.astype(np.float32)
        done += tensor.size
        options.report_progress(done / source.parameters)


def _regroup(source: DecoderTensors) -> NamedTensors:
    """One matmul for q, k and v is faster than three. For gate and up, two are faster than one."""
    for name in source.shapes:
        if ".q_proj" in name:
            parts = [name.replace("q_proj", part) for part in ("q_proj", "k_proj", "v_proj")]
            yield name.replace("q_proj", "qkv_proj"), np.concatenate([*map(source.read, parts)])
        elif ".k_proj" not in name and ".v_proj" not in name:
            yield name, source.read(name)


def _quantise(matrix: NDArray[Any]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    values = np.empty(matrix.shape, np.int8)
    scales = np.empty((len(matrix), 1), np.float32)
    for start in range(0, len(matrix), _ROWS_AT_ONCE):
        span = slice(start, start + _ROWS_AT_ONCE)
        rows = matrix[span].astype(np.float32)
        scales[span] = np.maximum(np.abs(rows).max(axis=1, keepdims=True) / 127, 1e-12)
        values[span] = np.rint(rows / scales[span])
    return values, scales

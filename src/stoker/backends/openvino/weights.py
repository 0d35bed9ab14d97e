"""A checkpoint's tensors as the graph wants them: projections fused, and at int8 quantised."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stoker.backends.openvino import rotated
from stoker.backends.openvino.checkpoint import Checkpoint
from stoker.backends.openvino.products import DirectProducts, Products
from stoker.backends.openvino.tensor_file import DamagedFileError, TensorFile, write_tensors
from stoker.core.files import atomic_write, remove_abandoned
from stoker.core.models import WEIGHTS_FOLDER

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_ROWS_AT_ONCE = 512

Encoding = Literal["full", "int8", "rotated"]


class Weights:
    """Tensors by name. An int8 matrix `x.weight` comes with `x.scale`, one for each row."""

    def __init__(self, checkpoint: Checkpoint, encoding: Encoding, cache_dir: Path) -> None:
        self._encoding = encoding
        self._file = None if encoding == "full" else _cached(checkpoint, encoding, cache_dir)
        self.tensors: Mapping[str, NDArray[Any]] = (
            self._file.tensors if self._file else dict(_convert(checkpoint, encoding))
        )

    def products(self) -> Products:
        return rotated.RotatedProducts() if self._encoding == "rotated" else DirectProducts()

    def passing_through(self) -> AbstractContextManager[None]:
        """OpenVINO repacks each matrix for its kernels, after which ours need not be resident."""
        return self._file.releasing() if self._file else nullcontext()


def _cached(checkpoint: Checkpoint, encoding: Encoding, cache_dir: Path) -> TensorFile | None:
    path = (
        cache_dir / WEIGHTS_FOLDER / f"v{FORMAT_VERSION}" / f"{checkpoint.fingerprint}.{encoding}"
    )
    with suppress(OSError, DamagedFileError):
        return TensorFile(path)
    log.info("Quantising the weights to int8. Later starts reuse them.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned(path.parent)
        with atomic_write(path) as file:
            write_tensors(file, _convert(checkpoint, encoding))
        return TensorFile(path)
    except OSError as error:
        log.warning(
            "The weights cannot be cached in %s (%s), so each start quantises them again. "
            "Free some space or choose another --cache-dir.",
            path.parent,
            error.strerror,
        )
        return None


def _convert(checkpoint: Checkpoint, encoding: Encoding) -> Iterator[tuple[str, NDArray[Any]]]:
    for name, tensor in _regroup(checkpoint):
        if encoding != "full" and tensor.ndim == 2:
            values, scales = _quantise(tensor, encoding)
            yield name, values
            yield name.removesuffix("weight") + "scale", scales
        else:
            yield name, tensor.astype(np.float32)


def _regroup(checkpoint: Checkpoint) -> Iterator[tuple[str, NDArray[Any]]]:
    """One product for q, k and v is faster than three. For gate and up, two are faster than one."""
    for name in checkpoint.shapes:
        if ".q_proj" in name:
            parts = [name.replace("q_proj", part) for part in ("q_proj", "k_proj", "v_proj")]
            if all(part in checkpoint.shapes for part in parts):
                fused = np.concatenate([checkpoint.read(part) for part in parts])
                yield name.replace("q_proj", "qkv_proj"), fused
        elif "gate_up_proj" in name:
            gate, up = np.split(checkpoint.read(name), 2)
            yield name.replace("gate_up_proj", "gate_proj"), gate
            yield name.replace("gate_up_proj", "up_proj"), up
        elif ".k_proj" not in name and ".v_proj" not in name:
            yield name, checkpoint.read(name)


def _quantise(
    matrix: NDArray[Any], encoding: Encoding
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    values = np.empty(matrix.shape, np.int8)
    scales = np.empty((len(matrix), 1), np.float32)
    for start in range(0, len(matrix), _ROWS_AT_ONCE):
        span = slice(start, start + _ROWS_AT_ONCE)
        rows = matrix[span].astype(np.float32)
        if encoding == "rotated":
            rows = rotated.rotate(rows)
        reach = rotated.reach(rows) if encoding == "rotated" else np.abs(rows)
        scales[span] = np.maximum(reach.max(axis=1, keepdims=True) / 127, 1e-12)
        values[span] = np.rint(rows / scales[span])
    return values, scales

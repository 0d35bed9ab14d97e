"""Safetensors that are stored in FP8 or MXFP4, with their scales in tensors beside them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.checkpoint import Checkpoint
from stoker.formats.gguf_data import unpaired

MXFP4 = "MXFP4"
_FP8 = ("F8_E4M3", "F8_E5M2")
_FP8_SCALES = ("_scale_inv", "_scale")
"""Despite the first name, both multiply."""
_RUN_TIME_SCALES = ("activation_scale", ".input_scale", ".k_scale", ".v_scale")
"""For engines that hold activations or the KV cache in FP8."""
_MXFP4_BLOCK, _USUAL_FP8_BLOCK = 32, 128


def read_quantisation(config: Json) -> str | None:
    """ "fp8", "mxfp4", or None for plain floats. Refuses any other by name."""
    if not (settings := config.get("quantization_config")):
        return None
    settings = settings if isinstance(settings, dict) else {}
    method = settings.get("quant_method")
    if method == "mxfp4":
        return "mxfp4"
    if method in ("fp8", "fbgemm_fp8") or (method == "compressed-tensors" and _is_fp8(settings)):
        return "fp8"
    raise UnsupportedModelError(
        f"The config sets 'quantization_config' to {method!r}. Only FP8 and MXFP4 are implemented."
    )


def _is_fp8(settings: Json) -> bool:
    """Its first releases named one format for integers and floats alike."""
    form, groups = settings.get("format"), settings.get("config_groups")
    if form == "naive-quantized" and isinstance(groups, dict):
        weights = (
            each.get("weights") if isinstance(each, dict) else None for each in groups.values()
        )
        if all(isinstance(each, dict) and each.get("type") == "float" for each in weights):
            form = "float-quantized"
    return form == "float-quantized" and not settings.get("transform_config")


class Dequantiser:
    """A checkpoint's tensors as floats, with no scales among them."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        stored = checkpoint.shapes
        self._scales = {name: scale for name in stored if (scale := self._scale_of(name))}
        scales = set(self._scales.values())
        self.shapes = {
            name: shape
            for name, shape in stored.items()
            if name not in scales and not (scales and name.endswith(_RUN_TIME_SCALES))
        }
        self.types = {name: checkpoint.types[name] for name in self.shapes}
        for name, scale in self._scales.items():
            self._check(name, stored[name], stored[scale])
            if self.types[name] not in _FP8:
                self.types[name] = MXFP4
                self.shapes[name] = *stored[scale][:-1], stored[scale][-1] * _MXFP4_BLOCK

    def is_readable(self, name: str) -> bool:
        return name in self._scales or self._checkpoint.holds_floats(name)

    def read(self, name: str, rows: slice) -> NDArray[Any]:
        """Some of the first axis of any tensor but one in MXFP4."""
        values = self._checkpoint.read(name, rows)
        if name not in self._scales:
            return values
        shape, scales = self.shapes[name], self._checkpoint.read(self._scales[name])
        scales = scales.astype(np.float32).reshape(_with_rank(scales.shape, len(shape)))
        for axis, size in enumerate(shape):
            blocks = np.arange(size) // _block_size(size, scales.shape[axis])
            if scales.shape[axis] > 1:
                scales = scales.take(blocks[rows] if axis == 0 else blocks, axis)
        floats: NDArray[np.float32] = values.astype(np.float32)
        floats *= scales
        return floats

    def read_blocks(self, name: str, rows: slice) -> NDArray[np.uint8]:
        """MXFP4 as ggml has it: an exponent, and then the codes."""
        pairs = self._checkpoint.read(name, rows)
        exponents = self._checkpoint.read(self._scales[name], rows)
        blocks = np.concatenate([exponents[..., None], unpaired(pairs)], -1)
        return blocks.reshape(*exponents.shape[:-1], -1)

    def _scale_of(self, name: str) -> str | None:
        types = self._checkpoint.types
        if types[name] in _FP8:
            names = (name + suffix for suffix in _FP8_SCALES)
            return next(
                (each for each in names if each in types and self._checkpoint.holds_floats(each)),
                None,
            )
        scale = f"{name.removesuffix('_blocks')}_scales"
        return scale if types[name] == types.get(scale) == "U8" else None

    def _check(self, name: str, shape: tuple[int, ...], scales: tuple[int, ...]) -> None:
        if self.types[name] in _FP8:
            counts = _with_rank(scales, len(shape))
            fits = len(counts) == len(shape) and all(map(_block_size, shape, counts))
        else:
            fits = len(scales) > 1 and shape == (*scales, _MXFP4_BLOCK // 2)
        if not fits:
            raise ModelError(
                f"The tensor {name} has the shape {list(shape)}, and its scales {list(scales)}, "
                "which do not fit it. Download the model again."
            )


def _with_rank(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    """One scale for all, or one for each row, may be stored with fewer axes."""
    return shape + (1,) * (rank - len(shape))


def _block_size(size: int, count: int) -> int:
    """Along an axis that has `count` scales, or 0 if none fits. The last block may be short."""
    if count == -(-size // _USUAL_FP8_BLOCK):
        return _USUAL_FP8_BLOCK
    return size // count if count and size % count == 0 else 0

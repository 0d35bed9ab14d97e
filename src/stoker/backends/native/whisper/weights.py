"""Whisper's tensors as the kernels want them. The names are those of `native/weights.py`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats, pad
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.operands import joined
from stoker.backends.native.packing import pack_bytes, pack_floats, pack_shorts
from stoker.backends.native.smoothing import column_sizes, smoothing_factors
from stoker.backends.weight_cache import NamedTensors
from stoker.formats.whisper_config import WhisperConfig
from stoker.models.whisper import (
    DECODER,
    EMBEDDING,
    ENCODER,
    HEAD,
    WhisperTensors,
    has_own_head,
    layers_of,
)

_ROWS_AT_ONCE = 2**13


class WhisperConverter:
    def __init__(
        self,
        model: WhisperConfig,
        stored: WhisperTensors,
        runner: KernelRunner,
        report_progress: Callable[[float], None],
        *,
        quantised: bool,
    ) -> None:
        self._model, self._stored, self._runner = model, stored, runner
        self._report_progress, self._quantised = report_progress, quantised
        self._done, self._total = 0, sum(map(math.prod, stored.shapes.values()))

    def convert(self) -> NamedTensors:
        yield from self._convolution(f"{ENCODER}.conv1")
        yield from self._convolution(f"{ENCODER}.conv2")
        for side in (ENCODER, DECODER):
            yield f"{side}.positions", self._floats(f"{side}.embed_positions.weight")
            for layer in layers_of(self._model, side):
                yield from self._attention(f"{layer}.self_attn", "qkv")
                if side == DECODER:
                    yield from self._attention(f"{layer}.encoder_attn", "q")
                    yield from self._fused(f"{layer}.encoder_attn", "kv", f"{ENCODER}.layer_norm")
                yield from self._norm(f"{layer}.final_layer_norm")
                yield from self._linear(f"{layer}.fc1", norm=f"{layer}.final_layer_norm")
                yield from self._linear(f"{layer}.fc2")
            yield from self._norm(f"{side}.layer_norm")
        if untied := has_own_head(self._stored):
            yield from self._linear(EMBEDDING)
        yield from self._linear(HEAD if untied else EMBEDDING, norm=f"{DECODER}.layer_norm")
        self._report_progress(1.0)

    def _convolution(self, name: str) -> NamedTensors:
        """A matrix over frames that lie side by side. It is small, so it keeps 16 bits."""
        weight = self._floats(f"{name}.weight")
        matrix = pad(weight.transpose(0, 2, 1).reshape(len(weight), -1), 1)
        packed = pack_shorts(matrix, self._runner) if self._quantised else pack_floats(matrix)
        yield from packed.stored_as(name)
        yield f"{name}.bias", self._floats(f"{name}.bias")

    def _attention(self, name: str, parts: str) -> NamedTensors:
        yield from self._norm(f"{name}_layer_norm")
        yield from self._fused(name, parts, f"{name}_layer_norm")
        yield from self._linear(f"{name}.out_proj")

    def _fused(self, attention: str, parts: str, norm: str) -> NamedTensors:
        modules = [f"{attention}.{part}_proj" for part in parts]
        return self._linear(f"{attention}.{parts}_proj", modules, norm)

    def _norm(self, name: str) -> NamedTensors:
        yield f"{name}.gains", self._floats(f"{name}.weight")
        yield f"{name}.bias", self._floats(f"{name}.bias")

    def _linear(self, name: str, modules: Sequence[str] = (), norm: str = "") -> NamedTensors:
        """`norm` is the one that its inputs come from, if any."""
        modules = modules or [name]
        weights = [self._stored.read(f"{module}.weight") for module in modules]
        lots = (
            pad(weight[start : start + _ROWS_AT_ONCE])
            for weight in weights
            for start in range(0, len(weight), _ROWS_AT_ONCE)
        )
        if self._quantised:
            smoothing = self._smoothing(weights, norm)
            yield f"{name}.smoothing", smoothing
            parts = (pack_bytes(lot, smoothing, self._runner) for lot in lots)
        else:
            parts = (pack_floats(lot) for lot in lots)
        yield from joined(parts, sum(map(len, weights))).stored_as(name)
        if name not in (EMBEDDING, HEAD):
            yield f"{name}.bias", np.concatenate([self._bias(module) for module in modules])
        self._done += sum(weight.size for weight in weights)
        self._report_progress(min(self._done / self._total, 0.99))

    def _smoothing(self, weights: list[NDArray[Any]], norm: str) -> Floats:
        if not norm:
            return np.ones(weights[0].shape[1], np.float32)
        inputs = np.hypot(self._floats(f"{norm}.weight"), self._floats(f"{norm}.bias"))
        return smoothing_factors(inputs, np.hypot.reduce([column_sizes(each) for each in weights]))

    def _bias(self, module: str) -> Floats:
        if module.endswith("k_proj"):
            return np.zeros(self._model.d_model, np.float32)
        return self._floats(f"{module}.bias")

    def _floats(self, name: str) -> Floats:
        return self._stored.read(name).astype(np.float32)

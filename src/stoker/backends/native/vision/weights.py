"""A tower's tensors as the kernels want them, under the names that `Builder` reads.

A layer's matrices have 8 bits. The few before and after the layers have 16.
"""

import numpy as np

from stoker.backends.native.arrays import Floats, pad
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.packing import pack_bytes, pack_floats, pack_shorts
from stoker.backends.native.projections import pad_heads
from stoker.backends.native.smoothing import column_sizes, output_sizes, smoothing_factors
from stoker.backends.weight_cache import NamedTensors
from stoker.models.vision.tensors import PATCHES, POSITIONS, TowerTensors


class TowerConverter:
    def __init__(self, source: TowerTensors, runner: KernelRunner, *, quantised: bool) -> None:
        self._tower, self._source, self._runner = source.tower, source, runner
        self._quantised = quantised

    def convert(self) -> NamedTensors:
        yield POSITIONS, self._source.read(f"{POSITIONS}.weight")
        for index in range(self._tower.layers):
            yield from self._attention(f"layers.{index}")
            yield from self._mlp(f"layers.{index}")
        for name in self._source.shapes:
            module, _, part = name.rpartition(".")
            if part == "weight" and module.startswith((PATCHES, "projectors.")):
                weights, bias = self._read(module)
                if weights.ndim == 1:
                    yield from _norm(module, weights, bias)
                else:
                    yield from self._matrix(module, weights, bias, None)

    def _attention(self, at: str) -> NamedTensors:
        size, (gains, shift) = self._tower.head_size, self._read(f"{at}.attention_norm")
        weights, bias = self._read(f"{at}.qkv_proj")
        output, output_bias = self._read(f"{at}.o_proj")
        # Constants would use up the 8 bits. So the norm's goes into the biases, the values' goes
        # after attention, and the keys' goes altogether, as it adds the same to all of a query's
        # scores unless they turn.
        bias += _times(weights, shift)
        _, key_bias, value_bias = np.split(bias, 3)
        output_bias += _times(output, value_bias)
        value_bias[:] = 0
        key_bias *= bool(self._tower.rotary)
        yield from _norm(f"{at}.attention_norm", gains, np.zeros_like(gains))
        for name, rows in (("q_proj", slice(len(gains))), ("kv_proj", slice(len(gains), None))):
            padded = pad_heads(weights[rows], size), pad_heads(bias[rows], size)
            yield from self._matrix(f"{at}.{name}", *padded, np.abs(gains))
        values = pad_heads(output_sizes(weights[-len(gains) :], gains), size)
        yield from self._matrix(f"{at}.o_proj", pad_heads(output, size, 1), output_bias, values)

    def _mlp(self, at: str) -> NamedTensors:
        (gains, shift), (up, bias) = self._read(f"{at}.mlp_norm"), self._read(f"{at}.up_proj")
        yield from _norm(f"{at}.mlp_norm", gains, np.zeros_like(gains))
        yield from self._matrix(f"{at}.up_proj", up, bias + _times(up, shift), np.abs(gains))
        hidden = output_sizes(up, gains)
        yield from self._matrix(f"{at}.down_proj", *self._read(f"{at}.down_proj"), hidden)

    def _matrix(
        self, name: str, weights: Floats, bias: Floats, input_sizes: Floats | None
    ) -> NamedTensors:
        """With the typical sizes of its inputs it gets 8 bits."""
        weights = pad(pad(weights), 1)
        if not self._quantised:
            matrix = pack_floats(weights)
        elif input_sizes is None:
            matrix = pack_shorts(weights, self._runner)
        else:
            smoothing = smoothing_factors(pad(input_sizes), column_sizes(weights))
            matrix = pack_bytes(weights, smoothing, self._runner)
            yield f"{name}.smoothing", smoothing
        yield from matrix.stored_as(name)
        yield f"{name}.bias", pad(bias)

    def _read(self, module: str) -> tuple[Floats, Floats]:
        weights, name = self._source.read(f"{module}.weight"), f"{module}.bias"
        if name in self._source.shapes:
            return weights, self._source.read(name)
        return weights, np.zeros(len(weights), np.float32)


def _norm(name: str, gains: Floats, bias: Floats) -> NamedTensors:
    yield f"{name}.gains", pad(gains)
    yield f"{name}.bias", pad(bias)


def _times(weights: Floats, vector: Floats) -> Floats:
    """Not by BLAS, whose order of summing depends on the processor."""
    product: Floats = (weights * vector).sum(1)
    return product

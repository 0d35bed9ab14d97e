"""A decoder's tensors as the kernels want them: padded, fused, packed, and at int8 quantised.

A matrix `x` becomes `x.panels` and `x.scales`, with `x.bias` if it has one, and at int8
`x.smoothing`, which its inputs are to be divided by. A norm `x` becomes `x.gains`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats, pad, pad_groups, padded
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.ops import HEAD_ALIGNMENT
from stoker.backends.native.packing import pack_bytes, pack_floats
from stoker.backends.native.positions import steadiness
from stoker.backends.native.smoothing import column_sizes, output_sizes, relative, smoothing_factors
from stoker.backends.weight_cache import NamedTensors
from stoker.models.architectures import Architecture
from stoker.models.rotary import Rotary
from stoker.models.tensors import EMBEDDING, FINAL_NORM, HEAD, DecoderTensors


def padded_head(model: Architecture) -> int:
    return padded(model.head_size, HEAD_ALIGNMENT)


class Converter:
    """Without a runner to quantise them, weights stay in float32."""

    def __init__(
        self,
        model: Architecture,
        source: DecoderTensors,
        runner: KernelRunner | None,
        report_progress: Callable[[float], None],
    ) -> None:
        self._model = model
        self._source = source
        self._runner = runner
        self._report_progress = report_progress
        self._parameters_read = 0
        # The typical squares of the residual stream's channels, whose outliers the MLPs write.
        self._residual = np.full(model.width, 1e-20, np.float32)

    def convert(self) -> NamedTensors:
        """In the order in which a step reads them."""
        for index, layer in enumerate(self._model.layers):
            at = f"model.layers.{index}"
            yield from self._attention(at, layer.rotary)
            yield from self._mlp(at)
        gains = self._gains(FINAL_NORM)
        yield f"{FINAL_NORM}.gains", pad(gains)
        head = EMBEDDING if self._model.tied_head else HEAD
        yield from self._matrix(head, self._read(f"{head}.weight"), None, self._normed(gains))
        if head != EMBEDDING:
            yield from self._matrix(EMBEDDING, self._read(f"{EMBEDDING}.weight"))
        self._report_progress(1.0)

    def _attention(self, layer: str, rotary: Rotary | None) -> NamedTensors:
        model, at = self._model, f"{layer}.self_attn"
        gains = self._gains(f"{layer}.input_layernorm")
        yield f"{layer}.input_layernorm.gains", pad(gains)
        names = [f"{at}.{part}_proj" for part in "qkv"]
        fused = np.concatenate([self._read(f"{name}.weight") for name in names], dtype=np.float32)
        biases = [bias for name in names if (bias := self._bias(name)) is not None]
        bias = np.concatenate(biases) if biases else np.zeros(len(fused), np.float32)
        sizes = output_sizes(fused, gains)

        turning = (model.heads + model.kv_heads) * model.head_size
        if model.head_norms:
            query, key = self._gains(f"{at}.q_norm"), self._gains(f"{at}.k_norm")
            heads = np.concatenate([np.tile(query, model.heads), np.tile(key, model.kv_heads)])
            heads *= self._balance(np.abs(heads), np.zeros_like(heads), rotary)
            yield f"{at}.qk_norm.gains", self._pad_heads(heads)
        else:
            balance = self._balance(sizes[:turning], bias[:turning], rotary)
            fused[:turning] *= balance[:, None]
            bias[:turning] *= balance
        yield from self._matrix(
            f"{at}.qkv_proj",
            self._pad_heads(fused),
            self._pad_heads(bias) if biases else None,
            self._normed(gains),
        )

        output = self._pad_heads(self._read(f"{at}.o_proj.weight"), axis=1)
        yield from self._matrix(f"{at}.o_proj", output, self._bias(f"{at}.o_proj"))

    def _balance(self, sizes: Floats, bias: Floats, rotary: Rotary | None) -> Floats:
        """Factors for queries' and keys' channels that keep their products, and suit 8-bit keys."""
        model = self._model
        if not self._runner:
            return np.ones_like(sizes)
        group, pairs = model.heads // model.kv_heads, len(rotary.frequencies) if rotary else 0
        squares, bias_squares = (np.square(x).reshape(-1, model.head_size) for x in (sizes, bias))
        # Centring takes a bias off the keys, but for the part that turns within a span.
        if rotary:
            bias_squares[model.heads :, : 2 * pairs] *= np.tile(1 - steadiness(rotary) ** 2, 2)
        bias_squares[model.heads :, 2 * pairs :] = 0
        squares += bias_squares
        # Channels that turn together must share a factor.
        squares[:, : 2 * pairs] = np.tile(squares[:, :pairs] + squares[:, pairs : 2 * pairs], 2) / 2
        queries = squares[: model.heads].reshape(model.kv_heads, group, -1).mean(1)
        factors = smoothing_factors(np.sqrt(queries), np.sqrt(squares[model.heads :]))
        return np.concatenate([np.repeat(1 / factors, group, 0), factors]).ravel()

    def _mlp(self, layer: str) -> NamedTensors:
        norms = ["post_attention_layernorm"]
        if self._model.output_norms:
            norms += ["post_feedforward_layernorm", "pre_feedforward_layernorm"]
        all_gains = {norm: self._gains(f"{layer}.{norm}") for norm in norms}
        yield from ((f"{layer}.{norm}.gains", pad(gains)) for norm, gains in all_gains.items())

        at, gains = f"{layer}.mlp", all_gains[norms[-1]]
        names = f"{at}.gate_proj", f"{at}.up_proj"
        fused = np.concatenate([pad(self._read(f"{name}.weight")) for name in names])
        biases = [pad(bias) for name in names if (bias := self._bias(name)) is not None]
        bias = np.concatenate(biases) if biases else None
        yield from self._matrix(f"{at}.gate_up_proj", fused, bias, self._normed(gains))

        gated = output_sizes(fused, gains).reshape(2, -1).prod(0)[: self._model.mlp_width]
        down = self._read(f"{at}.down_proj.weight")
        yield from self._matrix(f"{at}.down_proj", down, self._bias(f"{at}.down_proj"), gated)
        added = output_sizes(down, gated)
        if self._model.output_norms:
            added = relative(added) * all_gains["post_feedforward_layernorm"]
        self._residual += np.square(added)

    def _normed(self, gains: Floats) -> Floats:
        """The typical sizes of the residual stream's channels, once through a norm."""
        sizes: Floats = np.abs(gains) * np.sqrt(self._residual)
        return sizes

    def _matrix(
        self,
        name: str,
        weights: NDArray[Any],
        bias: Floats | None = None,
        input_sizes: Floats | None = None,
    ) -> NamedTensors:
        """It is smoothed if the typical sizes of its inputs are given."""
        weights = pad(pad(weights), axis=1)
        if self._runner:
            factors = np.ones(weights.shape[1], np.float32)
            if input_sizes is not None:
                factors = smoothing_factors(pad(input_sizes), column_sizes(weights))
            matrix = pack_bytes(weights, factors, self._runner)
            yield f"{name}.smoothing", factors
        else:
            matrix = pack_floats(weights)
        yield f"{name}.panels", matrix.panels
        yield f"{name}.scales", matrix.scales
        if bias is not None:
            yield f"{name}.bias", pad(bias)

    def _pad_heads(self, array: NDArray[Any], axis: int = 0) -> NDArray[Any]:
        return pad_groups(array, self._model.head_size, padded_head(self._model), axis)

    def _gains(self, norm: str) -> Floats:
        return self._read(f"{norm}.weight").astype(np.float32) + np.float32(self._model.norm_offset)

    def _bias(self, projection: str) -> Floats | None:
        name = f"{projection}.bias"
        return self._read(name).astype(np.float32) if name in self._source.shapes else None

    def _read(self, name: str) -> NDArray[Any]:
        self._report_progress(self._parameters_read / self._source.parameters)
        tensor = self._source.read(name)
        self._parameters_read += tensor.size
        return tensor

"""A decoder's tensors as the kernels want them: padded, fused and packed.

A norm `x` becomes `x.gains`. A matrix `x` becomes `x.panels` and `x.scales`, with

    x.bias        if it has one
    x.layout      if it is stored in blocks
    x.smoothing   if its inputs are to be divided by that, and rotated

One that is fused from several layouts has `x.starts`, the first output of each part. The part that
starts at 64 is then the matrix `x.64`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats, pad, pad_groups, padded
from stoker.backends.native.ops import ALIGNMENT, HEAD_ALIGNMENT
from stoker.backends.native.positions import steadiness
from stoker.backends.native.smoothing import output_sizes, smoothing_factors
from stoker.backends.weight_cache import NamedTensors
from stoker.core.models import LoadOptions
from stoker.models.architectures import Architecture
from stoker.models.rotary import Rotary
from stoker.models.tensors import EMBEDDING, FINAL_NORM, HEAD, DecoderTensors


def padded_head(model: Architecture) -> int:
    return padded(model.head_size, HEAD_ALIGNMENT)


class Converter(ABC):
    """It goes through the layers, and leaves their matrices to a subclass."""

    def __init__(self, model: Architecture, source: DecoderTensors, options: LoadOptions) -> None:
        self._model = model
        self._source = source
        self._precision = options.precision
        self._report_progress = options.report_progress
        self._begun: dict[str, int] = {}

    @property
    @abstractmethod
    def kind(self) -> str | None:
        """What names the result in the cache, or None if it is not worth keeping."""

    def convert(self) -> NamedTensors:
        """In the order in which a step reads them."""
        model = self._model
        for index, layer in enumerate(model.layers):
            at = f"model.layers.{index}"
            yield from self._attention(at, layer.rotary)
            yield from self._feed_forward(at)
        gains = self._gains(FINAL_NORM)
        yield f"{FINAL_NORM}.gains", pad(gains)
        yield from self._table(EMBEDDING if model.tied_head else HEAD, gains)
        if not model.tied_head:
            yield from self._table(EMBEDDING, None)
        self._report_progress(1.0)

    @abstractmethod
    def _attention_matrices(self, at: str, gains: Floats, balance: Floats) -> NamedTensors:
        """`balance` has a factor for each output of the queries, keys and values."""

    @abstractmethod
    def _mlp_matrices(self, at: str, gains: Floats, output_gains: Floats | None) -> NamedTensors:
        """The gains are those of the norms before and after."""

    @abstractmethod
    def _table(self, name: str, gains: Floats | None) -> NamedTensors:
        """A matrix with a row for each token. As the head, it comes after a norm with `gains`."""

    def _attention(self, layer: str, rotary: Rotary | None) -> NamedTensors:
        model, at = self._model, f"{layer}.self_attn"
        gains = self._gains(f"{layer}.input_layernorm")
        yield f"{layer}.input_layernorm.gains", pad(gains)
        turning = (model.heads + model.kv_heads) * model.head_size
        balance = np.ones(turning + model.kv_heads * model.head_size, np.float32)
        biases = self._biases(f"{at}.{part}_proj" for part in "qkv")
        bias = np.concatenate(biases) if biases else np.zeros_like(balance)
        if model.head_norms:
            query, key = self._gains(f"{at}.q_norm"), self._gains(f"{at}.k_norm")
            heads = np.concatenate([np.tile(query, model.heads), np.tile(key, model.kv_heads)])
            if self._precision != "full":
                heads *= self._balance(np.abs(heads), np.zeros_like(heads), rotary)
            yield f"{at}.qk_norm.gains", self._pad_heads(heads)
        elif self._precision != "full":
            sizes = [output_sizes(self._weights(f"{at}.{part}_proj"), gains) for part in "qk"]
            balance[:turning] = self._balance(np.concatenate(sizes), bias[:turning], rotary)
        yield from self._attention_matrices(at, gains, balance)
        if biases:
            yield f"{at}.qkv_proj.bias", _with_room(self._pad_heads(bias * balance))
        yield from self._fused_bias(f"{at}.o_proj", f"{at}.o_proj")

    def _balance(self, sizes: Floats, bias: Floats, rotary: Rotary | None) -> Floats:
        """Factors for queries' and keys' channels that keep their products, and suit 8-bit keys."""
        model = self._model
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

    def _feed_forward(self, layer: str) -> NamedTensors:
        at, norms = f"{layer}.mlp", ["post_attention_layernorm"]
        if self._model.output_norms:
            norms += ["post_feedforward_layernorm", "pre_feedforward_layernorm"]
        gains = {norm: self._gains(f"{layer}.{norm}") for norm in norms}
        yield from ((f"{layer}.{norm}.gains", pad(each)) for norm, each in gains.items())
        yield from self._mlp_matrices(at, gains[norms[-1]], gains.get("post_feedforward_layernorm"))
        yield from self._fused_bias(f"{at}.gate_up_proj", f"{at}.gate_proj", f"{at}.up_proj")
        yield from self._fused_bias(f"{at}.down_proj", f"{at}.down_proj")

    def _fused_bias(self, name: str, *projections: str) -> NamedTensors:
        if biases := self._biases(projections):
            yield f"{name}.bias", np.concatenate([pad(bias) for bias in biases])

    def _pad_heads(self, array: NDArray[Any], axis: int = 0) -> NDArray[Any]:
        return pad_groups(array, self._model.head_size, padded_head(self._model), axis)

    def _weights(self, name: str) -> NDArray[Any]:
        self._begin(name)
        return self._source.read(f"{name}.weight")

    def _begin(self, name: str) -> None:
        """Progress counts the weights of the tensors that were begun before this one."""
        if name not in self._begun:
            self._report_progress(sum(self._begun.values()) / self._source.parameters)
            self._begun[name] = math.prod(self._source.shapes[f"{name}.weight"])

    def _gains(self, norm: str) -> Floats:
        return self._weights(norm).astype(np.float32) + np.float32(self._model.norm_offset)

    def _biases(self, projections: Iterable[str]) -> list[Floats]:
        source, names = self._source, (f"{projection}.bias" for projection in projections)
        return [source.read(name).astype(np.float32) for name in names if name in source.shapes]


def _with_room(bias: Floats) -> Floats:
    """For the padding of its last part, wherever that starts."""
    return np.pad(bias, (0, ALIGNMENT))

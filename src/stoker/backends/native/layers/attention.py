"""Attention. Its one projection makes any output gates, then queries, keys and values."""

from dataclasses import dataclass

import numpy as np

from stoker.backends.native.arrays import Floats, padded
from stoker.backends.native.builder import Builder
from stoker.backends.native.kv_cache import KvCache
from stoker.backends.native.listing import KvLayer
from stoker.backends.native.positions import Angles, key_centres, steadiness
from stoker.backends.native.projections import Projection, pad_heads
from stoker.backends.native.rotation import head_gain, rotate_heads
from stoker.backends.native.smoothing import smoothing_factors
from stoker.backends.native.weights import Converter
from stoker.backends.weight_cache import NamedTensors
from stoker.models.layers import Attention


@dataclass(frozen=True, slots=True)
class AttentionLayer:
    layer: str
    shape: Attention

    @property
    def output(self) -> Projection:
        heads = self.shape.heads, self.shape.head_size
        return Projection.of(f"{self._at}.o_proj", input_heads=heads)

    def convert(self, converter: Converter) -> NamedTensors:
        shape, at, norm = self.shape, self._at, f"{self.layer}.input_layernorm"
        # Keys that other layers use too would have to suit all their queries.
        is_shared = any(
            each.shares_kv_with is not None for each in converter.model.attentions.values()
        )
        balances, factors = converter.precision != "full" and not is_shared, None
        if shape.head_norms:
            yield f"{at}.head_norms.gains", self._head_gains(converter, balances=balances)
        elif balances:
            factors = self._balanced_outputs(converter, converter.gains(norm))
        sizes = converter.normed_sizes(norm)
        yield from converter.matrix(self._input, sizes, output_factors=factors)
        if shape.sinks:
            yield f"{at}.sinks", converter.floats(f"{at}.sinks")
        yield from converter.matrix(self.output)

    def store(
        self, build: Builder, x: Floats, cache: KvCache, place: int, angles: Angles
    ) -> tuple[Floats, KvLayer]:
        """Writes any keys and values to their `place` in the cache. Returns gates and queries."""
        shape, program, size = self.shape, build.program, cache.shape.head_size
        gates, queries, keys, end = np.cumsum(self._head_counts) * size
        fused = build.linear(x, self._input)[:, :end]
        if shape.head_norms:
            gains = build.tensors[f"{self._at}.head_norms.gains"]
            normed = fused[:, gates : gates + len(gains)]
            program.rms_norm(
                normed, normed, gains, group=size, unpadded=shape.head_size, epsilon=build.epsilon
            )
        if shape.query_rotary:
            program.rope(fused[:, gates:queries], angles.table(shape.query_rotary))
        if shape.rotary:
            first = queries if shape.query_rotary else gates
            program.rope(
                fused[:, first:keys], angles.table(shape.rotary), angles.axes(shape.rotary)
            )
        rotate_heads(program, fused[:, gates:], cache.shape)
        centres, bias = None, build.tensors.get(f"{self._at}.qkv_proj.bias")
        # A softcap needs the true scores, and centring changes them for a while.
        if cache.shape.quantised and bias is not None and not (shape.head_norms or shape.softcap):
            centres = key_centres(bias[queries:keys].reshape(-1, size), shape.rotary, cache.context)
        layer = KvLayer(place, shape.window, centres, shape.ahead)
        if shape.shares_kv_with is None:
            program.store_kv(fused[:, queries:keys], fused[:, keys:], layer)
        return fused[:, :queries], layer

    def attend(self, build: Builder, stored: Floats, cache: KvCache, layer: KvLayer) -> Floats:
        """It takes what `store` returned."""
        shape, program = self.shape, build.program
        width = shape.heads * cache.shape.head_size
        gates, queries = stored[:, :-width], stored[:, -width:]
        attended, gain = build.buffer(f"attended {width}", padded(width)), head_gain(cache.shape)
        heads, sinks = attended[:, :width], build.tensors.get(f"{self._at}.sinks")
        program.attention(
            queries, heads, layer, shape.scale / gain, softcap=shape.softcap, sinks=sinks
        )
        rotate_heads(program, heads, cache.shape)
        if shape.output_gate:
            program.activate(gates, "sigmoid")
            program.gate(heads, gates, "identity")
        # Into a copy, since the projection overwrites its input, and the padding must stay zero.
        return build.copy(attended, 1 / gain)

    @property
    def _at(self) -> str:
        return f"{self.layer}.self_attn"

    @property
    def _head_counts(self) -> tuple[int, int, int, int]:
        """Of gates, queries, keys and values."""
        shape = self.shape
        kv_heads = shape.kv_heads if shape.shares_kv_with is None else 0
        return shape.heads * shape.output_gate, shape.heads, kv_heads, kv_heads

    @property
    def _input(self) -> Projection:
        parts = "gate", "q", "k", "k" if self.shape.keys_as_values else "v"
        modules = (
            f"{self._at}.{part}_proj"
            for part, heads in zip(parts, self._head_counts, strict=True)
            if heads
        )
        return Projection(f"{self._at}.qkv_proj", tuple(modules), self.shape.head_size)

    def _head_gains(self, converter: Converter, *, balances: bool) -> Floats:
        shape, (*_, kv_heads) = self.shape, self._head_counts
        gains = np.tile(converter.gains(f"{self._at}.q_norm"), shape.heads)
        if kv_heads:
            gains = np.append(gains, np.tile(converter.gains(f"{self._at}.k_norm"), kv_heads))
        if balances:
            gains *= _balance(shape, np.abs(gains), np.zeros_like(gains))
        values = np.ones(kv_heads * shape.head_size * shape.value_norm, np.float32)
        return pad_heads(np.append(gains, values), shape.head_size)

    def _balanced_outputs(self, converter: Converter, input_sizes: Floats) -> Floats:
        """A factor for each output of the projection."""
        modules, size = [f"{self._at}.{part}_proj" for part in "qk"], self.shape.head_size
        sizes = np.concatenate([converter.output_sizes(module, input_sizes) for module in modules])
        factors = _balance(self.shape, sizes, np.concatenate([*map(converter.bias, modules)]))
        gates, *_, values = self._head_counts
        return pad_heads(np.pad(factors, (gates * size, values * size), constant_values=1), size)


def _balance(shape: Attention, sizes: Floats, bias: Floats) -> Floats:
    """Factors for queries' and keys' channels that keep their products, and suit 8-bit keys."""
    heads, rotary = shape.heads, shape.rotary
    group, pairs = heads // shape.kv_heads, len(rotary.frequencies) if rotary else 0
    squares, bias_squares = (np.square(x).reshape(-1, shape.head_size) for x in (sizes, bias))
    # Centring takes a bias off the keys, but for the part that turns within a span.
    if rotary:
        bias_squares[heads:, : 2 * pairs] *= np.tile(1 - steadiness(rotary) ** 2, 2)
    bias_squares[heads:, 2 * pairs :] = 0
    squares += bias_squares
    # Channels that turn together must share a factor.
    squares[:, : 2 * pairs] = np.tile(squares[:, :pairs] + squares[:, pairs : 2 * pairs], 2) / 2
    queries = squares[:heads].reshape(shape.kv_heads, group, -1).mean(1)
    factors = smoothing_factors(np.sqrt(queries), np.sqrt(squares[heads:]))
    return np.concatenate([np.repeat(1 / factors, group, 0), factors]).ravel()

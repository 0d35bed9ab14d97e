"""The mixers that carry a state from token to token: Mamba-2, delta nets and short convolutions.

Each has three parts. `project` makes a gate, and the inputs on which the state depends. `advance`
takes the state through those inputs, and leaves its results among them. `finish` gates the results.
Accepted drafts need only `advance` again.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from stoker.backends.native.arrays import Floats, padded
from stoker.backends.native.builder import Builder
from stoker.backends.native.program import ScanRows
from stoker.backends.native.projections import Projection, pad_heads, padded_head
from stoker.backends.native.weights import Converter
from stoker.backends.weight_cache import NamedTensors
from stoker.models.layers import Architecture, DeltaNet, Mamba2, Recurrent, ShortConvolution
from stoker.models.tensor_shapes import convolved_channels

_Shape = TypeVar("_Shape", bound=Recurrent, covariant=True)
_Scanned = TypeVar("_Scanned", Mamba2, DeltaNet)
_KEY_EPSILON = 1e-6


@dataclass(frozen=True)
class RecurrentLayer(ABC, Generic[_Shape]):
    layer: str
    shape: _Shape
    model: Architecture

    @property
    def output(self) -> Projection:
        return Projection.of(f"{self._at}.out_proj")

    @property
    def state_floats(self) -> int:
        return self._history_floats

    @property
    def input_width(self) -> int:
        """Of what `advance` takes."""
        return self._channels

    def convert(self, converter: Converter) -> NamedTensors:
        at = self._at
        yield from converter.matrix(
            self._input, converter.normed_sizes(f"{self.layer}.input_layernorm")
        )
        yield f"{at}.conv1d.taps", converter.floats(f"{at}.conv1d").T.copy()
        yield f"{at}.conv1d.bias", converter.bias(f"{at}.conv1d")
        yield from self._convert_scan(converter)

    @abstractmethod
    def project(self, build: Builder, x: Floats) -> tuple[Floats, Floats]:
        """The gate, and the inputs."""

    @abstractmethod
    def advance(self, build: Builder, inputs: Floats, state: int) -> Floats:
        """`state` is where its own begins in a sequence's page."""

    @abstractmethod
    def finish(self, build: Builder, gate: Floats, results: Floats) -> Floats: ...

    @property
    def _at(self) -> str:
        return f"{self.layer}.mixer"

    @property
    def _input(self) -> Projection:
        return Projection.of(f"{self._at}.in_proj")

    @property
    def _channels(self) -> int:
        return convolved_channels(self.shape, self.model.width)

    @property
    def _history_floats(self) -> int:
        return (self.shape.taps - 1) * self._channels

    def _convert_scan(self, converter: Converter) -> NamedTensors:
        return converter.matrix(self.output)

    def _convolve(self, build: Builder, inputs: Floats, activation: str, state: int) -> Floats:
        taps, bias = (build.tensors[f"{self._at}.conv1d.{part}"] for part in ("taps", "bias"))
        build.program.convolve(x := inputs[:, : self._channels], taps, bias, activation, state)
        return x


class ConvolutionLayer(RecurrentLayer[ShortConvolution]):
    def project(self, build: Builder, x: Floats) -> tuple[Floats, Floats]:
        before, after, inputs = np.split(build.linear(x, self._input), 3, axis=1)
        build.program.gate(inputs, before, "identity")
        return after, inputs

    def advance(self, build: Builder, inputs: Floats, state: int) -> Floats:
        return self._convolve(build, inputs, "identity", state)

    def finish(self, build: Builder, gate: Floats, results: Floats) -> Floats:
        build.program.gate(gate, results, "identity")
        return gate


class _ScanLayer(RecurrentLayer[_Scanned]):
    """Linear attention, in which each head forgets at a pace that the token sets."""

    def project(self, build: Builder, x: Floats) -> tuple[Floats, Floats]:
        fused = build.linear(x, self._input)
        return fused[:, : self._inner], fused[:, self._inner : self._inner + self.input_width]

    @property
    def _inner(self) -> int:
        return self.shape.heads * self.shape.head_size

    @abstractmethod
    def _gains(self, converter: Converter) -> Floats:
        """Of the norm on its results."""

    def _convert_scan(self, converter: Converter) -> NamedTensors:
        at, heads, gains = self._at, self.shape.heads, self._gains(converter)
        rates, bias = -np.exp(converter.floats(f"{at}.A_log")), converter.floats(f"{at}.dt_bias")
        yield f"{at}.rates", pad_heads(rates, heads)
        yield f"{at}.dt_bias", pad_heads(bias, heads)
        yield f"{at}.norm.gains", gains
        yield from converter.matrix(self.output, np.abs(gains))

    def _discretise(
        self, build: Builder, steps: Floats, strengths: Floats, *, delta_rule: bool
    ) -> None:
        bias, rates = (build.tensors[f"{self._at}.{name}"] for name in ("dt_bias", "rates"))
        build.program.discretise(steps, strengths, bias, rates, delta_rule=delta_rule)

    def _norm(self, build: Builder, x: Floats, group: int) -> None:
        gains = build.tensors[f"{self._at}.norm.gains"]
        build.program.rms_norm(x, x, gains, group=group, unpadded=group, epsilon=build.epsilon)


class MambaLayer(_ScanLayer[Mamba2]):
    """In attention's words, its B are keys, its C are queries, and its x are values."""

    @property
    def state_floats(self) -> int:
        return self._history_floats + self._inner * self.shape.state_size

    @property
    def input_width(self) -> int:
        return self._channels + padded_head(self.shape.heads)

    def advance(self, build: Builder, inputs: Floats, state: int) -> Floats:
        convolved = self._convolve(build, inputs, self.model.activation, state)
        values, steps = convolved[:, : self._inner], inputs[:, self._channels :]
        keys, queries = np.split(convolved[:, self._inner :], 2, axis=1)
        strengths = build.buffer("strengths", steps.shape[1])
        self._discretise(build, steps, strengths, delta_rule=False)
        rows = ScanRows(queries, keys, values, steps, strengths)
        skips = build.tensors[f"{self._at}.D"]
        state += self._history_floats
        build.program.scan(rows, skips, self.shape.state_size, state, delta_rule=False)
        return values

    def finish(self, build: Builder, gate: Floats, results: Floats) -> Floats:
        build.program.gate(gate, results, "silu")
        self._norm(build, gate, self._inner // self.shape.groups)
        return gate

    def _gains(self, converter: Converter) -> Floats:
        return converter.floats(f"{self._at}.norm")

    def _convert_scan(self, converter: Converter) -> NamedTensors:
        yield f"{self._at}.D", converter.floats(f"{self._at}.D")
        yield from super()._convert_scan(converter)


class DeltaNetLayer(_ScanLayer[DeltaNet]):
    @property
    def state_floats(self) -> int:
        return self._history_floats + self._inner * self.shape.key_size

    @property
    def input_width(self) -> int:
        return self._channels + 2 * padded(self.shape.heads)

    def advance(self, build: Builder, inputs: Floats, state: int) -> Floats:
        shape, program, size = self.shape, build.program, self.shape.key_size
        convolved = self._convolve(build, inputs, self.model.activation, state)
        matched, values = convolved[:, : -self._inner], convolved[:, -self._inner :]
        # Keys get a length of 1, and queries that divided by the root of their size.
        gains = np.repeat(np.array([1 / size, size**-0.5], np.float32), matched.shape[1] // 2)
        program.rms_norm(
            matched, matched, gains, group=size, unpadded=size, epsilon=_KEY_EPSILON / size
        )
        steps, strengths = (
            part[:, : padded_head(shape.heads)]
            for part in np.split(inputs[:, self._channels :], 2, axis=1)
        )
        self._discretise(build, steps, strengths, delta_rule=True)
        queries, keys = np.split(matched, 2, axis=1)
        rows = ScanRows(queries, keys, values, steps, strengths)
        skips = np.zeros(shape.heads, np.float32)
        state += self._history_floats
        program.scan(rows, skips, size, state, delta_rule=True, tiled=shape.tiled)
        return values

    def finish(self, build: Builder, gate: Floats, results: Floats) -> Floats:
        self._norm(build, results, self.shape.head_size)
        build.program.gate(gate, results, "silu")
        return gate

    @property
    def _input(self) -> Projection:
        modules = (f"{self._at}.in_{part}_proj" for part in ("z", "qkv", "a", "b"))
        return Projection(f"{self._at}.in_proj", tuple(modules))

    def _gains(self, converter: Converter) -> Floats:
        return np.tile(converter.floats(f"{self._at}.norm"), self.shape.heads)


def recurrent_layers(model: Architecture) -> dict[int, RecurrentLayer[Recurrent]]:
    """By their index."""
    layers: dict[int, RecurrentLayer[Recurrent]] = {}
    for index, layer in enumerate(model.layers):
        match mixer := layer.mixer:
            case Mamba2():
                layers[index] = MambaLayer(f"model.layers.{index}", mixer, model)
            case DeltaNet():
                layers[index] = DeltaNetLayer(f"model.layers.{index}", mixer, model)
            case ShortConvolution():
                layers[index] = ConvolutionLayer(f"model.layers.{index}", mixer, model)
    return layers

"""The gated MLP."""

from dataclasses import dataclass

import numpy as np

from stoker.backends.native.arrays import Floats, pad
from stoker.backends.native.builder import Builder
from stoker.backends.native.projections import Projection
from stoker.backends.native.weights import Converter
from stoker.backends.weight_cache import NamedTensors
from stoker.models.layers import Activation, Mlp


@dataclass(frozen=True, slots=True)
class MlpLayer:
    layer: str
    shape: Mlp
    activation: Activation

    @property
    def output(self) -> Projection:
        return Projection.of(f"{self._at}.down_proj")

    def convert(self, converter: Converter, norm: str, output_norm: str | None) -> NamedTensors:
        """The norms are those before and after it."""
        at, hidden = self._at, None
        yield from converter.matrix(self._input, converter.normed_sizes(norm))
        if self.shape.scalar_gate:
            yield f"{at}.scalar_gate", pad(converter.floats(f"{at}.scalar_gate"))
        if converter.smooths(self.output):
            hidden = hidden_sizes(converter, at, norm)
            converter.note_branch(converter.output_sizes(self.output.name, hidden), output_norm)
        yield from converter.matrix(self.output, hidden)

    def hidden(self, build: Builder, x: Floats, norm: str) -> Floats:
        """What `output` projects. It reads the residual stream through a norm."""
        gate, up = np.split(build.linear(build.norm(x, norm), self._input), 2, axis=1)
        build.program.gate(gate, up, self.activation)
        if self.shape.scalar_gate:
            weights = build.tensors[f"{self._at}.scalar_gate"]
            build.program.scalar_gate(build.norm(x, norm), weights, gate)
        return gate

    @property
    def _at(self) -> str:
        return f"{self.layer}.mlp"

    @property
    def _input(self) -> Projection:
        at = self._at
        return Projection(f"{at}.gate_up_proj", (f"{at}.gate_proj", f"{at}.up_proj"))


def hidden_sizes(converter: Converter, mlp: str, norm: str) -> Floats:
    """The typical size of each channel between the projections."""
    gains = converter.gains(norm)
    gate, up = (converter.output_sizes(f"{mlp}.{part}_proj", gains) for part in ("gate", "up"))
    return gate * up

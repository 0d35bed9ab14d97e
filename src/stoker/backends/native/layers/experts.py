"""A mixture of experts. Rows are sorted by expert, so that each one's weights are read once."""

from dataclasses import dataclass

import numpy as np

from stoker.backends.native.arrays import Floats, pad, times
from stoker.backends.native.builder import Builder
from stoker.backends.native.layers.mlp import hidden_sizes
from stoker.backends.native.projections import Projection
from stoker.backends.native.smoothing import smoothing_factors
from stoker.backends.native.weights import Converter
from stoker.backends.weight_cache import NamedTensors
from stoker.models.layers import Architecture, Experts


@dataclass(frozen=True, slots=True)
class ExpertsLayer:
    layer: str
    shape: Experts
    model: Architecture

    def convert(self, converter: Converter, norm: str, output_norm: str | None) -> NamedTensors:
        """The norms are those before and after it."""
        shape, router = self.shape, f"{self.layer}.router"
        yield from converter.matrix(self._router)
        if shape.choice_bias:
            yield f"{router}.choice_bias", pad(converter.floats(f"{router}.choice_bias"))
        factors = np.full(shape.count, shape.scale, np.float32)
        if shape.own_norms:
            yield converter.norm(f"{router}.norm")
            factors *= converter.floats(f"{router}.per_expert_scale")
        yield f"{self.layer}.experts.factors", factors
        sizes, hidden = (
            converter.normed_sizes(norm),
            self._smooth_hidden(converter, norm, output_norm),
        )
        # The experts share one rotation, so each one's smoothing is folded into its up projection.
        ups = [pad(x) for each in hidden or () for x in (np.ones_like(each), 1 / each)]
        yield from converter.matrix(
            self._gate_up, sizes, output_factors=np.concatenate(ups) if ups else None
        )
        yield from converter.matrix(self._down, input_factors=hidden)

    def forward(self, build: Builder, x: Floats, norm: str, onto: Floats | None) -> Floats:
        """Reads the residual stream through a norm. The result is added to `onto`, if given."""
        shape, program, router = self.shape, build.program, f"{self.layer}.router"
        tokens, experts = program.batch, build.expert_batch(shape.count, shape.active)
        if shape.own_norms:
            scores = build.linear(build.norm(x, f"{router}.norm", build.width**-0.5), self._router)
            normed = build.norm(x, norm)
        else:
            scores = build.linear(normed := build.norm(x, norm), self._router)
        build.rotate(normed, self._gate_up)
        bias = build.tensors.get(f"{router}.choice_bias")
        program.route(
            scores, experts, bias=bias, sigmoid=shape.sigmoid, normalised=shape.normalised
        )

        program.batch = experts
        gate, up = np.split(
            build.multiply(build.gather(normed, "sorted"), self._gate_up), 2, axis=1
        )
        if shape.clamp:
            program.clamped_gate(gate, up, shape.clamp.limit, shape.clamp.slope)
        else:
            program.gate(gate, up, self.model.activation)
        outputs = build.linear(gate, self._down)

        program.batch = tokens
        y = build.buffer("experts", x.shape[1]) if onto is None else onto
        scale = 1 if onto is None else self.model.residual_scale
        factors = times(build.tensors[f"{self.layer}.experts.factors"], scale)
        program.combine(outputs, experts, factors, y, accumulate=onto is not None)
        return y

    @property
    def _router(self) -> Projection:
        """A small error in a score can choose another expert, so it is not quantised."""
        return Projection.of(f"{self.layer}.router", exact=True)

    @property
    def _gate_up(self) -> Projection:
        modules = (f"{at}.{part}_proj" for at in self._experts for part in ("gate", "up"))
        return Projection(f"{self.layer}.experts.gate_up_proj", tuple(modules))

    @property
    def _down(self) -> Projection:
        modules = (f"{at}.down_proj" for at in self._experts)
        return Projection(f"{self.layer}.experts.down_proj", tuple(modules))

    @property
    def _experts(self) -> list[str]:
        return [f"{self.layer}.experts.{index}" for index in range(self.shape.count)]

    def _smooth_hidden(
        self, converter: Converter, norm: str, output_norm: str | None
    ) -> list[Floats] | None:
        """For each expert, the factors of its hidden channels. A clamp would not allow any."""
        if self.shape.clamp or not converter.smooths(self._down):
            return None
        factors, squares = [], np.zeros(self.model.width, np.float32)
        for at in self._experts:
            sizes = hidden_sizes(converter, at, norm)
            factors.append(smoothing_factors(sizes, converter.column_sizes(f"{at}.down_proj")))
            squares += np.square(converter.output_sizes(f"{at}.down_proj", sizes))
        converter.note_branch(
            np.sqrt(squares / (self.shape.count * self.shape.active)), output_norm
        )
        return factors

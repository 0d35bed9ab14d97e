"""The second half of a layer: an MLP, experts or both, between their norms."""

from stoker.backends.native.arrays import Floats
from stoker.backends.native.builder import Builder
from stoker.backends.native.layers.experts import ExpertsLayer
from stoker.backends.native.layers.mlp import MlpLayer
from stoker.backends.native.weights import Converter
from stoker.backends.weight_cache import NamedTensors
from stoker.models.layers import Architecture


class FeedForward:
    def __init__(self, model: Architecture, index: int) -> None:
        at, layer = f"model.layers.{index}", model.layers[index]
        self._scale = model.residual_scale
        self._mlp = layer.mlp and MlpLayer(at, layer.mlp, model.activation)
        self._experts = layer.experts and ExpertsLayer(at, layer.experts, model)
        self._before, self._after = f"{at}.post_attention_layernorm", None
        if model.output_norms:
            self._before = f"{at}.pre_feedforward_layernorm"
            self._after = f"{at}.post_feedforward_layernorm"
        self._apart = bool(layer.experts and layer.experts.own_norms)

    def convert(self, converter: Converter) -> NamedTensors:
        before, after = self._before, self._after
        own = [f"{before}_2", f"{after}_1", f"{after}_2"] if self._apart else []
        yield from map(converter.norm, filter(None, [before, after, *own]))
        if self._mlp:
            yield from self._mlp.convert(converter, before, after)
        if self._experts:
            yield from self._experts.convert(converter, f"{before}_2" if own else before, after)

    def forward(self, build: Builder, x: Floats) -> None:
        """Adds to the residual stream, but only once both have read it."""
        if self._apart:
            self._forward_apart(build, x)
            return
        mlp = self._mlp and (self._mlp.hidden(build, x, self._before), self._mlp.output)
        if self._experts:
            self._experts.forward(build, x, self._before, onto=x)
        if mlp:
            build.add(x, *mlp, self._after, self._scale)

    def _forward_apart(self, build: Builder, x: Floats) -> None:
        assert self._mlp and self._experts and self._after  # noqa: PT018
        both = self._experts.forward(build, x, f"{self._before}_2", onto=None)
        build.norm(both, f"{self._after}_2", y=both)
        hidden = self._mlp.hidden(build, x, self._before)
        build.add(both, hidden, self._mlp.output, f"{self._after}_1", 1)
        build.program.add(build.norm(both, self._after, self._scale), x)

"""Gemma 4's embeddings for each layer, which gate a small branch at the layer's end."""

import numpy as np

from stoker.backends.native.arrays import Floats
from stoker.backends.native.builder import Builder
from stoker.backends.native.projections import Projection
from stoker.backends.native.weights import Converter
from stoker.backends.weight_cache import NamedTensors
from stoker.models.layers import Architecture
from stoker.models.tensor_shapes import LAYER_EMBEDDING

_AT = "model.layer_inputs"
_FROM_EMBEDDING = Projection.of(f"{_AT}.in_proj")
_MIXTURE = 0.5**0.5


def convert(converter: Converter) -> NamedTensors:
    layers = len(converter.model.layers)
    yield from converter.matrix(Projection.of(LAYER_EMBEDDING))
    yield from converter.matrix(_FROM_EMBEDDING)
    yield f"{_AT}.gains", np.tile(converter.gains(f"{_AT}.norm") * np.float32(_MIXTURE), layers)
    for index in range(layers):
        gate, output, norm = _branch(index)
        yield from converter.matrix(gate)
        yield from converter.matrix(output)
        yield converter.norm(norm)


def embed(build: Builder, x: Floats, model: Architecture) -> Floats:
    """Those of all layers, side by side. `x` is the ordinary embedding."""
    size, gains = model.layer_input_width, build.tensors[f"{_AT}.gains"]
    inputs = build.embed(LAYER_EMBEDDING, size**0.5 * _MIXTURE)
    projected = build.linear(build.copy(x), _FROM_EMBEDDING, factor=model.width**-0.5)
    build.program.rms_norm(
        projected, projected, gains, group=size, unpadded=size, epsilon=model.epsilon
    )
    build.program.add(projected, inputs)
    return inputs


def add(build: Builder, x: Floats, inputs: Floats, model: Architecture, index: int) -> None:
    (gate, output, norm), size = _branch(index), model.layer_input_width
    gated = build.linear(build.copy(x), gate)
    build.program.gate(gated, inputs[:, index * size : (index + 1) * size], model.activation)
    build.add(x, gated, output, norm, 1)


def _branch(index: int) -> tuple[Projection, Projection, str]:
    at = f"model.layers.{index}.layer_input"
    return Projection.of(f"{at}.gate_proj"), Projection.of(f"{at}.out_proj"), f"{at}.norm"

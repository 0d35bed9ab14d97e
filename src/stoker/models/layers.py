"""The parts of which decoders are made. An architecture lists them, and a back end builds them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

from stoker.models.rotary import Rotary

Activation = Literal["silu", "gelu", "gelu_tanh"]


@dataclass(frozen=True, slots=True)
class Attention:
    heads: int
    kv_heads: int
    head_size: int
    scale: float
    rotary: Rotary | None
    window: int | None = None
    """How many tokens each one attends to, counting itself."""
    ahead: int = 0
    """How many later tokens it attends to as well. Only encoders have any."""
    head_norms: bool = False
    """Queries and keys are normalised head by head."""
    value_norm: bool = False
    """So are values, with no gains."""
    keys_as_values: bool = False
    """One projection makes both."""
    output_gate: bool = False
    sinks: bool = False
    """Each head has a learnt score that takes its share of the softmax, and has no value."""
    softcap: float | None = None
    query_rotary: Rotary | None = None
    """If that of the queries differs from that of the keys."""
    shares_kv_with: int | None = None
    """The earlier layer whose keys and values it uses, having none of its own."""


@dataclass(frozen=True, slots=True)
class Mamba2:
    heads: int
    head_size: int
    groups: int
    state_size: int
    taps: int


@dataclass(frozen=True, slots=True)
class DeltaNet:
    """Linear attention under the gated delta rule."""

    heads: int
    head_size: int
    key_heads: int
    key_size: int
    taps: int
    tiled: bool = False
    """Heads take the keys' heads in turn, as in GGUF files, and not in runs."""


@dataclass(frozen=True, slots=True)
class ShortConvolution:
    taps: int


Recurrent: TypeAlias = Mamba2 | DeltaNet | ShortConvolution
Mixer: TypeAlias = Attention | Recurrent


@dataclass(frozen=True, slots=True)
class Mlp:
    width: int
    scalar_gate: bool = False
    """Its output is multiplied by a sigmoid of its input."""


@dataclass(frozen=True, slots=True)
class Clamp:
    """gpt-oss's gate: `gate * sigmoid(slope * gate) * (up + 1)`, with both held to the limit."""

    limit: float
    slope: float


@dataclass(frozen=True, slots=True)
class Experts:
    count: int
    active: int
    width: int
    normalised: bool = True
    """The weights of a token's experts add up to 1."""
    sigmoid: bool = False
    """Weights are the sigmoids of the router's scores, and not their softmax."""
    choice_bias: bool = False
    """It is added to the weights, but only to choose among them."""
    scale: float = 1.0
    clamp: Clamp | None = None
    own_norms: bool = False
    """As in Gemma 4, the router and the experts have norms apart from the MLP's, and scales."""


@dataclass(frozen=True, slots=True)
class Layer:
    mixer: Mixer
    mlp: Mlp | None
    """Beside experts, it is the shared expert."""
    experts: Experts | None = None


@dataclass(frozen=True, slots=True)
class Architecture:
    layers: tuple[Layer, ...]
    vocabulary: int
    width: int
    context: int
    epsilon: float
    activation: Activation
    tied_head: bool
    embedding_scale: float = 1.0
    residual_scale: float = 1.0
    logit_scale: float = 1.0
    logit_softcap: float | None = None
    norm_offset: float = 0.0
    output_norms: bool = False
    """The mixer and the MLP are normalised on the way out as well as in."""
    layer_scalars: bool = False
    """Each layer ends by multiplying the residual stream by a learnt number."""
    layer_input_width: int = 0
    """Of the embedding of its own that each layer has for a token."""
    quantisation: str | None = None
    """How a checkpoint's matrices are stored, if not as plain floats."""
    renames: tuple[tuple[str, str], ...] = ()
    """Patterns and their replacements, which lead in order from a checkpoint's names to ours. A
    tensor whose name comes out empty is not used."""

    @property
    def attentions(self) -> dict[int, Attention]:
        """By layer."""
        mixers = enumerate(layer.mixer for layer in self.layers)
        return {index: mixer for index, mixer in mixers if isinstance(mixer, Attention)}

    def with_mixers(self, changes: Callable[[int, Mixer], Mapping[str, Any]]) -> Self:
        """`changes` gives those for a layer's index and its mixer."""
        layers = (
            replace(layer, mixer=replace(layer.mixer, **changes(index, layer.mixer)))
            for index, layer in enumerate(self.layers)
        )
        return replace(self, layers=tuple(layers))

    def with_attention(self, **changes: Any) -> Self:
        """In every layer that has it."""
        return self.with_mixers(lambda _, mixer: changes if isinstance(mixer, Attention) else {})

"""What the descriptions of encoders are made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from stoker.core.models import Pooling
from stoker.models.layers import Architecture
from stoker.models.rotary import Rotary

Activation: TypeAlias = Literal["silu", "gelu", "gelu_tanh", "relu"]
Naming: TypeAlias = Mapping[str, str]
"""For each role, the stored tensors that are stacked to fill it. `{}` is the layer's number.

The roles are `words`, `positions`, `types`, `embedding_norm` and `final_norm`, and in a layer
`qkv_proj`, `o_proj`, `attention_norm`, `up_proj`, `down_proj` and `mlp_norm`. In a gated MLP,
`up_proj` starts with the gate.
"""


@dataclass(frozen=True, slots=True)
class Dense:
    name: str
    activation: Activation | Literal["tanh"] | None = None
    bias: bool = True


@dataclass(frozen=True, slots=True)
class LayerNorm:
    name: str
    epsilon: float
    bias: bool = True


@dataclass(frozen=True, slots=True)
class Classifier:
    """How the architecture's `ForSequenceClassification` gets from tokens' states to a score."""

    pooling: Pooling
    steps: tuple[Dense | LayerNorm, ...]


@dataclass(frozen=True, slots=True)
class BertLayer:
    rotary: Rotary | None = None
    reach: int | None = None
    """How many tokens each one attends to on either side. None is the whole text."""


@dataclass(frozen=True, slots=True)
class BertLike:
    """A stack with LayerNorms, whose attention looks both ways."""

    layers: tuple[BertLayer, ...]
    vocabulary: int
    width: int
    mlp_width: int
    heads: int
    head_size: int
    context: int
    epsilon: float
    activation: Activation
    classifier: Classifier
    namings: tuple[Naming, ...]
    """Each way in which its checkpoints name their tensors."""
    biased: frozenset[str]
    """The roles that have a bias."""
    gated: bool = False
    pre_norm: bool = False
    """Norms come before attention and the MLP, and the embedding's serves the first layer."""
    first_position: int | None = None
    """The first row that is used of its table of positions, if it has one."""
    token_types: int = 0


@dataclass(frozen=True, slots=True)
class DecoderBased:
    """A language model without its head."""

    decoder: Architecture
    padding: int | None = None
    """The classifier reads the last token that is not this one."""
    tied_logits: bool = True
    """Whether tokens' logits, if it scores by them, come from its embedding."""
    classifier: Classifier = Classifier("last", (Dense("score", bias=False),))

    @property
    def width(self) -> int:
        return self.decoder.width

    @property
    def context(self) -> int:
        return self.decoder.context

    @property
    def vocabulary(self) -> int:
        return self.decoder.vocabulary

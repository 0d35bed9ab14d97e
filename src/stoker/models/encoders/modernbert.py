"""ModernBERT: pre-norm, gated, with rotary angles, and a window in two layers of three."""

# ruff: noqa: RUF012  (Pydantic copies mutable defaults.)

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt

from stoker.core.errors import ModelError
from stoker.core.requests import Json
from stoker.formats.model_config import Count, Divisor, Size
from stoker.models.encoders.description import BertLayer, BertLike, Classifier, Dense, LayerNorm
from stoker.models.encoders.reading import ACTIVATIONS, BertConfig, require

_Kind = Literal["full_attention", "sliding_attention"]
_NAMES = {
    "words": "embeddings.tok_embeddings",
    "embedding_norm": "embeddings.norm",
    "attention_norm": "layers.{}.attn_norm",
    "qkv_proj": "layers.{}.attn.Wqkv",
    "o_proj": "layers.{}.attn.Wo",
    "mlp_norm": "layers.{}.mlp_norm",
    "up_proj": "layers.{}.mlp.Wi",
    "down_proj": "layers.{}.mlp.Wo",
    "final_norm": "final_norm",
}


class _Config(BertConfig):
    vocab_size: Size = 50_368
    intermediate_size: Size = 1152
    num_hidden_layers: Count = 22
    max_position_embeddings: Size = 8192
    norm_eps: NonNegativeFloat = 1e-5
    hidden_activation: str = "gelu"
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False

    layer_types: list[_Kind] = []
    global_attn_every_n_layers: Count = 3
    local_attention: NonNegativeInt = 128
    rope_parameters: dict[_Kind, Json | None] = {}
    rope_scaling: Json = {}
    global_rope_theta: Divisor = 160_000
    local_rope_theta: Divisor = 10_000

    classifier_pooling: Literal["cls", "mean"] = "cls"
    classifier_activation: str = "gelu"
    classifier_bias: bool = False


def describe_modernbert(stored: Json) -> BertLike:
    require(stored, hidden_activation=(*ACTIVATIONS,), classifier_activation=(*ACTIVATIONS,))
    config = _Config.parse(stored, "config.json")
    has_bias = {
        **dict.fromkeys((role for role in _NAMES if role.endswith("_norm")), config.norm_bias),
        **dict.fromkeys(("qkv_proj", "o_proj"), config.attention_bias),
        **dict.fromkeys(("up_proj", "down_proj"), config.mlp_bias),
    }
    steps = (
        Dense("head.dense", ACTIVATIONS[config.classifier_activation], config.classifier_bias),
        LayerNorm("head.norm", config.norm_eps, config.norm_bias),
        Dense("classifier"),
    )
    return BertLike(
        layers=_layers(config),
        **config.sizes(),
        context=config.max_position_embeddings,
        epsilon=config.norm_eps,
        activation=ACTIVATIONS[config.hidden_activation],
        classifier=Classifier(config.classifier_pooling, steps),
        namings=(_NAMES,),
        biased=frozenset(role for role in has_bias if has_bias[role]),
        gated=True,
        pre_norm=True,
    )


def _layers(config: _Config) -> tuple[BertLayer, ...]:
    def layer(kind: _Kind, theta: float, reach: int | None) -> BertLayer:
        rope = {"rope_theta": theta} | (config.rope_parameters.get(kind) or {})
        return BertLayer(config.rotary(rope | config.rope_scaling), reach)

    count, period = config.num_hidden_layers, config.global_attn_every_n_layers
    slides = [kind == "sliding_attention" for kind in config.layer_types]
    if slides and len(slides) != count:
        raise ModelError(f"config.json: layer_types should name {count} layers.")
    full = layer("full_attention", config.global_rope_theta, None)
    sliding = layer("sliding_attention", config.local_rope_theta, config.local_attention // 2)
    return tuple(sliding if each else full for each in slides or (i % period for i in range(count)))

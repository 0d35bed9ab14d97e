"""Nomic BERT: BERT with rotary angles, SwiGLU and no biases in its projections.

Its repositories keep the config and the tensors' names of Nomic's own code, which transformers
translates. So both spellings are read.
"""

# ruff: noqa: RUF012  (Pydantic copies mutable defaults.)

from stoker.core.requests import Json
from stoker.formats.model_config import Divisor, Size
from stoker.models.encoders.bert import BERT_CLASSIFIER
from stoker.models.encoders.description import BertLayer, BertLike
from stoker.models.encoders.reading import ACTIVATIONS, BertConfig, require
from stoker.models.rotary import rope_type

_TABLES = {"words": "embeddings.word_embeddings", "types": "embeddings.token_type_embeddings"}
_NOMICS_NAMES = _TABLES | {
    "embedding_norm": "emb_ln",
    "qkv_proj": "encoder.layers.{}.attn.Wqkv",
    "o_proj": "encoder.layers.{}.attn.out_proj",
    "attention_norm": "encoder.layers.{}.norm1",
    "up_proj": "encoder.layers.{}.mlp.fc12 encoder.layers.{}.mlp.fc11",
    "down_proj": "encoder.layers.{}.mlp.fc2",
    "mlp_norm": "encoder.layers.{}.norm2",
}
_TRANSFORMERS_NAMES = _TABLES | {
    "embedding_norm": "embeddings.LayerNorm",
    "qkv_proj": " ".join(f"layers.{{}}.self_attn.{part}_proj" for part in "qkv"),
    "o_proj": "layers.{}.self_attn.o_proj",
    "attention_norm": "layers.{}.post_attention_layernorm",
    "up_proj": "layers.{}.mlp.gate_proj layers.{}.mlp.up_proj",
    "down_proj": "layers.{}.mlp.down_proj",
    "mlp_norm": "layers.{}.post_mlp_layernorm",
}
_NOMICS_KEYS = {
    "n_embd": "hidden_size",
    "n_inner": "intermediate_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
    "layer_norm_epsilon": "layer_norm_eps",
}
_SWITCHES = (
    *("moe_every_n_layers", "prenorm", "parallel_block", "causal", "use_rms_norm", "norm_mlp"),
    *("qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias", "rotary_emb_interleaved"),
)


class _Config(BertConfig):
    vocab_size: Size = 30_528
    max_position_embeddings: Size = 2048
    hidden_act: str = "silu"
    rope_parameters: Json = {}
    rotary_emb_base: Divisor = 1000
    rotary_scaling_factor: Divisor | None = None
    max_trained_positions: Size = 2048


def describe_nomic_bert(stored: Json) -> BertLike:
    require(stored, **dict.fromkeys(_SWITCHES, (False,)))
    require(
        stored,
        activation_function=("swiglu",),
        hidden_act=tuple(ACTIVATIONS),
        rotary_emb_fraction=(1,),
        rotary_emb_scale_base=(),
    )
    translated = {new: stored[old] for old, new in _NOMICS_KEYS.items() if old in stored}
    config = _Config.parse(translated | stored, "config.json")
    require(stored, head_dim=(config.head_size,), num_heads_kv=(config.num_attention_heads,))
    # Dynamic scaling changes the angles only for longer texts than the model was trained on.
    rope = {"rope_theta": config.rotary_emb_base} | config.rope_parameters
    if rope_type(rope) == "dynamic":
        rope["rope_type"] = "default"
    context = config.max_position_embeddings
    if config.rotary_scaling_factor:
        context = min(context, config.max_trained_positions)
    return BertLike(
        layers=(BertLayer(config.rotary(rope)),) * config.num_hidden_layers,
        **config.sizes(),
        context=context,
        epsilon=config.layer_norm_eps,
        activation=ACTIVATIONS[config.hidden_act],
        classifier=BERT_CLASSIFIER,
        namings=(_NOMICS_NAMES, _TRANSFORMERS_NAMES),
        biased=frozenset(("embedding_norm", "attention_norm", "mlp_norm")),
        gated=True,
        token_types=config.type_vocab_size,
    )

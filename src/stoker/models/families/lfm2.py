"""LFM2: short gated convolutions between layers of attention, dense or with experts."""

from dataclasses import replace

from pydantic import Field, NonNegativeFloat

from stoker.core.errors import UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.gguf import Gguf
from stoker.formats.gguf_config import HybridConfig
from stoker.formats.model_config import Count, DecoderConfig, Divisor, Multiplier, Size, Taps
from stoker.models.gguf_family import GgufFamily
from stoker.models.layers import Architecture, Experts, ShortConvolution
from stoker.models.stack import FULL, require_state_sizes, stack, with_experts

CONVOLUTION = "conv"
_GGUF_SIGMOID = 2
_NAMES = (
    (r"\.embedding_norm\.", ".norm."),
    (r"\.operator_norm\.", ".input_layernorm."),
    (r"\.ffn_norm\.", ".post_attention_layernorm."),
    (r"\.([qk])_layernorm\.", r".\1_norm."),
    (r"\.self_attn\.out_proj\.", ".self_attn.o_proj."),
    (r"\.conv\.conv\.", ".conv.conv1d."),
    (r"\.conv\.", ".mixer."),
    (r"\.feed_forward\.gate\.", ".router."),
    (r"\.feed_forward\.expert_bias", ".router.choice_bias"),
    (r"\.feed_forward\.experts\.", ".experts."),
    (r"\.feed_forward\.", ".mlp."),
)
_DEFAULTS = {
    "intermediate_size": 12_288,
    "max_position_embeddings": 128_000,
    "num_key_value_heads": 8,
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
}


class _Config(DecoderConfig):
    norm_eps: NonNegativeFloat = 1e-5
    tie_embedding: bool | None = None
    conv_L_cache: Taps = 3  # noqa: N815
    full_attn_idxs: list[int] | None = None


class _DenseConfig(_Config):
    block_ff_dim: Size | None = None
    block_auto_adjust_ff_dim: bool = True
    block_ffn_dim_multiplier: Divisor | None = None
    block_multiple_of: Size = 256


class _MoeConfig(_Config):
    num_dense_layers: int = 2
    num_experts: Count = 32
    num_experts_per_tok: Count = 4
    moe_intermediate_size: Size = 1792
    norm_topk_prob: bool = True
    use_expert_bias: bool = True
    routed_scaling_factor: Multiplier = 1


def lfm2(stored: Json, context: int | None) -> Architecture:
    config = _DenseConfig.of(stored, **_DEFAULTS, block_ffn_dim_multiplier=1)
    width = config.block_ff_dim or config.intermediate_size
    if config.block_auto_adjust_ff_dim:
        width = 2 * width // 3
        if config.block_ffn_dim_multiplier:
            width = int(min(config.block_ffn_dim_multiplier * width, 2**31))
            width += -width % config.block_multiple_of
    config.intermediate_size = max(width, 1)
    return _hybrid(config, context)


def lfm2_moe(stored: Json, context: int | None) -> Architecture:
    config = _MoeConfig.of(stored, **_DEFAULTS)
    experts = Experts(
        config.num_experts,
        config.num_experts_per_tok,
        config.moe_intermediate_size,
        normalised=config.norm_topk_prob,
        sigmoid=True,
        choice_bias=config.use_expert_bias,
        scale=config.routed_scaling_factor,
    )
    model = _hybrid(config, context)
    return with_experts(model, experts, is_sparse=lambda index: index >= config.num_dense_layers)


def _hybrid(config: _Config, context: int | None) -> Architecture:
    require_state_sizes(config.hidden_size)
    attending = config.full_attn_idxs

    def kind_of(index: int) -> str:
        return FULL if attending is None or index in attending else CONVOLUTION

    model = stack(config, context, kind_of, {CONVOLUTION: ShortConvolution(config.conv_L_cache)})
    tied = model.tied_head if config.tie_embedding is None else config.tie_embedding
    model = model.with_attention(head_norms=True)
    return replace(model, epsilon=config.norm_eps, tied_head=tied, renames=_NAMES)


class _GgufConfig(HybridConfig):
    taps: Taps = Field(alias="shortconv.l_cache")
    leading_dense_block_count: int = 0
    expert_gating_func: int = _GGUF_SIGMOID


def _gguf_keys(config: _GgufConfig, common: Json, file: Gguf) -> Json:
    if config.expert_gating_func != _GGUF_SIGMOID:
        raise UnsupportedModelError("'expert_gating_func' is implemented only for the sigmoid.")
    return config.expert_keys | {
        "layer_types": [FULL if count else CONVOLUTION for count in config.kv_heads_by_layer],
        "norm_eps": config.epsilon,
        "conv_L_cache": config.taps,
        "block_auto_adjust_ff_dim": False,
        "num_dense_layers": config.leading_dense_block_count,
    }


_GGUF_NAMES = {
    "shortconv.conv": "mixer.conv1d",
    "shortconv.in_proj": "mixer.in_proj",
    "shortconv.out_proj": "mixer.out_proj",
    "exp_probs_b.bias": "router.choice_bias.weight",
}
GGUF = {
    "lfm2": GgufFamily("lfm2", _GgufConfig, _gguf_keys, _GGUF_NAMES),
    "lfm2moe": GgufFamily("lfm2_moe", _GgufConfig, _gguf_keys, _GGUF_NAMES),
}

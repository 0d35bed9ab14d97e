"""Qwen3.5: gated delta nets between layers of gated attention, dense or with experts."""

from dataclasses import replace

from pydantic import Field, NonNegativeInt

from stoker.core.errors import UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.gguf import Gguf
from stoker.formats.gguf_config import StateSpaceConfig
from stoker.formats.model_config import Count, DecoderConfig, Size, Taps
from stoker.models.families.qwen import EXPERT_NAMES
from stoker.models.gguf_family import GgufFamily
from stoker.models.layers import Architecture, DeltaNet, Experts
from stoker.models.stack import (
    FULL,
    LINEAR,
    every,
    mlp,
    require_multiple,
    require_state_sizes,
    stack,
    with_experts,
)

_NAMES = (
    (r"^mtp\..*", ""),  # A head that drafts tokens.
    (r"\.linear_attn\.in_proj_(\w+)\.", r".mixer.in_\1_proj."),
    (r"\.linear_attn\.", ".mixer."),
    (r"\.q_proj\.", ".q_gate_proj."),
    (r"\.shared_expert\.", "."),
    (r"\.shared_expert_gate\.", ".scalar_gate."),
    *EXPERT_NAMES,
)
_DEFAULTS = {
    "head_dim": 256,
    "max_position_embeddings": 32_768,
    "num_key_value_heads": 4,
    "partial_rotary_factor": 0.25,
}


class _Config(DecoderConfig):
    attn_output_gate: bool = True
    full_attention_interval: Size = 4
    linear_conv_kernel_dim: Taps = 4
    linear_key_head_dim: Count = 128
    linear_value_head_dim: Count = 128
    linear_num_key_heads: Count = 16
    linear_num_value_heads: Count = 32


class _MoeConfig(_Config):
    num_experts: Count = 256
    num_experts_per_tok: Count = 8
    moe_intermediate_size: Size = 512
    shared_expert_intermediate_size: Size = 512


def qwen3_5(stored: Json, context: int | None) -> Architecture:
    return _hybrid(_Config.of(stored, **_DEFAULTS), context)


def qwen3_5_moe(stored: Json, context: int | None) -> Architecture:
    config = _MoeConfig.of(stored, **_DEFAULTS | {"intermediate_size": 1, "num_key_value_heads": 2})
    experts = Experts(config.num_experts, config.num_experts_per_tok, config.moe_intermediate_size)
    shared = mlp(config.shared_expert_intermediate_size, scalar_gate=True)
    return with_experts(_hybrid(config, context), experts, shared)


def _hybrid(config: _Config, context: int | None) -> Architecture:
    if not config.attn_output_gate:
        raise UnsupportedModelError(
            "The config turns 'attn_output_gate' off, which is not implemented."
        )
    net = DeltaNet(
        config.linear_num_value_heads,
        config.linear_value_head_dim,
        config.linear_num_key_heads,
        config.linear_key_head_dim,
        config.linear_conv_kernel_dim,
    )
    require_multiple("linear_num_value_heads", net.heads, "linear_num_key_heads", net.key_heads)
    require_state_sizes(
        net.heads * net.head_size,
        linear_key_head_dim=net.key_size,
        linear_value_head_dim=net.head_size,
    )
    kind_of = every(config.full_attention_interval, FULL, LINEAR)
    model = stack(config, context, kind_of, {LINEAR: net})
    model = model.with_attention(head_norms=True, output_gate=True)
    return replace(model, norm_offset=1.0, renames=_NAMES)


class _GgufConfig(StateSpaceConfig):
    feed_forward_length: Size = 1
    full_attention_interval: Size = 4
    recurrent_layers: list[bool] = Field([], alias="attention.recurrent_layers")
    unused_blocks: NonNegativeInt = Field(0, alias="nextn_predict_layers")


def _gguf_keys(config: _GgufConfig, common: Json, file: Gguf) -> Json:
    layers = config.block_count - config.unused_blocks
    return config.expert_keys | {
        "num_hidden_layers": layers,
        "layer_types": [LINEAR if each else FULL for each in config.recurrent_layers[:layers]],
        "full_attention_interval": config.full_attention_interval,
        "linear_conv_kernel_dim": config.taps,
        "linear_key_head_dim": config.state_size,
        "linear_value_head_dim": config.inner_size // config.state_heads,
        "linear_num_key_heads": config.groups,
        "linear_num_value_heads": config.state_heads,
        "shared_expert_intermediate_size": config.shared_expert_width or None,
    }


_GGUF_NAMES = {
    "attn_q": "self_attn.q_gate_proj",
    "attn_qkv": "mixer.in_qkv_proj",
    "attn_gate": "mixer.in_z_proj",
    "ssm_alpha": "mixer.in_a_proj",
    "ssm_beta": "mixer.in_b_proj",
    "ffn_gate_inp_shexp": "mlp.scalar_gate",
}
GGUF = {
    "qwen35": GgufFamily("qwen3_5_text", _GgufConfig, _gguf_keys, _GGUF_NAMES),
    "qwen35moe": GgufFamily("qwen3_5_moe_text", _GgufConfig, _gguf_keys, _GGUF_NAMES),
}

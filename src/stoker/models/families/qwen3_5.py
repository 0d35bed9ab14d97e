"""Qwen3.5: gated delta nets between layers of gated attention, dense or with experts."""

from dataclasses import replace

from stoker.core.errors import UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.model_config import Count, DecoderConfig, Size, Taps
from stoker.models.families.qwen import EXPERT_NAMES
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

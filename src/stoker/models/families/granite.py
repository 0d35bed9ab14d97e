"""Granite: Llama with four multipliers. Some have experts, and Granite 4 has Mamba-2 layers."""

import math
from dataclasses import replace
from typing import Any

from pydantic import Field, NonNegativeInt

from stoker.core.errors import UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.gguf import Gguf
from stoker.formats.gguf_config import StateSpaceConfig
from stoker.formats.model_config import Count, DecoderConfig, Divisor, Multiplier, Size, Taps
from stoker.models.gguf_family import GgufFamily
from stoker.models.layers import Architecture, Experts, Mamba2
from stoker.models.stack import (
    LINEAR,
    attention,
    mlp,
    require_multiple,
    require_state_sizes,
    stack,
    with_experts,
)

_NAMES = (
    (r"\.block_sparse_moe\.router\.(layer\.)?", ".router."),
    (r"\.block_sparse_moe\.(experts\.)?", ".experts."),
    (r"\.shared_mlp\.", ".mlp."),
    (r"\.input_linear\.", ".gate_up_proj."),
    (r"\.output_linear\.", ".down_proj."),
    (r"\.mamba\.", ".mixer."),
)
_NO_STEP_LIMIT = ([0, math.inf], [0, {"__float__": "Infinity"}], None)


class _Config(DecoderConfig):
    attention_multiplier: Multiplier = 1
    embedding_multiplier: Multiplier = 1
    residual_multiplier: Multiplier = 1
    logits_scaling: Divisor = 1


class _MoeConfig(_Config):
    num_local_experts: NonNegativeInt = 8
    num_experts_per_tok: NonNegativeInt = 2
    shared_intermediate_size: NonNegativeInt = 0


class _HybridConfig(_MoeConfig):
    position_embedding_type: str = "nope"
    mamba_n_heads: Count = 128
    mamba_n_groups: Count = 1
    mamba_d_state: Count = 256
    mamba_d_conv: Taps = 4
    mamba_expand: Size = 2
    time_step_limit: Any = None


def granite(stored: Json, context: int | None) -> Architecture:
    config = _Config.of(stored)
    return _multiplied(stack(config, context), config)


def granite_moe(stored: Json, context: int | None) -> Architecture:
    config = _MoeConfig.of(stored)
    return _sparse(stack(config, context), config)


def granite4(stored: Json, context: int | None) -> Architecture:
    config = _HybridConfig.of(stored, shared_intermediate_size=1024)
    if not config.num_local_experts:
        config.intermediate_size = config.shared_intermediate_size
    recurrent = {LINEAR, "mamba"} & set(config.layer_types or [LINEAR])
    mixers = {kind: _mamba(config) for kind in recurrent}
    model = stack(
        config, context, lambda _: LINEAR, {"attention": attention(config, context), **mixers}
    )
    if config.position_embedding_type != "rope":
        model = model.with_attention(rotary=None)
    return _sparse(model, config)


def _mamba(config: _HybridConfig) -> Mamba2:
    if config.time_step_limit not in _NO_STEP_LIMIT:
        raise UnsupportedModelError("The config sets 'time_step_limit', which is not implemented.")
    width, heads = config.mamba_expand * config.hidden_size, config.mamba_n_heads
    require_multiple("mamba_expand * hidden_size", width, "mamba_n_heads", heads)
    require_multiple("mamba_n_heads", heads, "mamba_n_groups", config.mamba_n_groups)
    require_state_sizes(width, mamba_d_head=width // heads, mamba_d_state=config.mamba_d_state)
    return Mamba2(
        heads, width // heads, config.mamba_n_groups, config.mamba_d_state, config.mamba_d_conv
    )


def _sparse(model: Architecture, config: _MoeConfig) -> Architecture:
    if count := config.num_local_experts:
        shared = mlp(config.shared_intermediate_size) if config.shared_intermediate_size else None
        experts = Experts(count, config.num_experts_per_tok, config.intermediate_size)
        model = with_experts(model, experts, shared)
    return replace(_multiplied(model, config), renames=_NAMES)


def _multiplied(model: Architecture, config: _Config) -> Architecture:
    return replace(
        model.with_attention(scale=config.attention_multiplier),
        embedding_scale=config.embedding_multiplier,
        residual_scale=config.residual_multiplier,
        logit_scale=1 / config.logits_scaling,
    )


class _GgufConfig(StateSpaceConfig):
    """Zero stands for no scaling."""

    attention_scale: Multiplier = Field(0, alias="attention.scale")
    embedding_scale: Multiplier = 0
    residual_scale: Multiplier = 0
    logit_scale: Divisor = 1
    """Despite the name, logits are divided by it."""


def _gguf_keys(config: _GgufConfig, common: Json, file: Gguf) -> Json:
    """Granite 4's config can describe every Granite."""
    kv_heads = config.kv_heads_by_layer or [1] * config.block_count
    dense = 0 if config.expert_count else config.feed_forward_length
    require_multiple("ssm.inner_size", config.inner_size, "the width", config.embedding_length)
    return config.expert_keys | {
        "attention_multiplier": config.attention_scale or common["head_dim"] ** -0.5,
        "embedding_multiplier": config.embedding_scale or 1,
        "residual_multiplier": config.residual_scale or 1,
        "logits_scaling": config.logit_scale,
        "shared_intermediate_size": config.shared_expert_width or dense,
        "position_embedding_type": "rope" if config.rope_finetuned else "nope",
        "layer_types": ["attention" if count else "mamba" for count in kv_heads],
        "mamba_n_heads": config.state_heads,
        "mamba_n_groups": config.groups,
        "mamba_d_state": config.state_size,
        "mamba_d_conv": config.taps,
        "mamba_expand": config.inner_size // config.embedding_length or None,
    }


GGUF = dict.fromkeys(
    ["granite", "granitemoe", "granitehybrid"],
    GgufFamily("granitemoehybrid", _GgufConfig, _gguf_keys, interleaved=True),
)

"""Gemma 4. The small ones share keys and have an embedding for each layer; one has experts."""

from dataclasses import replace
from typing import Any

from pydantic import Field, NonNegativeInt

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.gguf import Gguf
from stoker.formats.gguf_config import ExpertsConfig, LocalRopeConfig
from stoker.formats.model_config import Count, Size, Softcap
from stoker.models.families.gemma import DEFAULTS, GGUF_NAMES, GemmaConfig, as_gemma, window_keys
from stoker.models.gguf_family import GgufFamily
from stoker.models.layers import Architecture, Experts
from stoker.models.stack import (
    FULL,
    SLIDING,
    attention,
    every,
    mlp,
    require_inputs,
    stack,
    with_experts,
)

_NAMES = (
    (r"\.router\.proj\.", ".router."),
    (r"\.router\.scale$", ".router.norm"),
    (r"\.per_layer_input_gate\.", ".layer_input.gate_proj."),
    (r"\.per_layer_projection\.", ".layer_input.out_proj."),
    (r"\.post_per_layer_input_norm\.", ".layer_input.norm."),
    (r"\.per_layer_model_projection\.", ".layer_inputs.in_proj."),
    (r"\.per_layer_projection_norm\.", ".layer_inputs.norm."),
)
_ROPES = {
    SLIDING: {"rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
}


class _Config(GemmaConfig):
    use_bidirectional_attention: str = "vision"
    global_head_dim: Count = 512
    num_global_key_value_heads: Count | None = None
    per_layer_config: dict[int, dict[str, Any]] | None = None
    attention_k_eq_v: bool = False
    num_kv_shared_layers: NonNegativeInt = 0
    use_double_wide_mlp: bool = False
    hidden_size_per_layer_input: NonNegativeInt = 256
    vocab_size_per_layer_input: Size = 262_144
    enable_moe_block: bool = False
    num_experts: Count = 1
    top_k_experts: Count = 1
    moe_intermediate_size: Size = 1


def gemma4(stored: Json, context: int | None) -> Architecture:
    defaults = DEFAULTS | {"sliding_window": 512, "vocab_size": 262_144, "rope_parameters": _ROPES}
    config = _Config.of(stored, **defaults)
    if config.use_bidirectional_attention != "vision":
        raise UnsupportedModelError(
            "The config sets 'use_bidirectional_attention' for text, which is not implemented."
        )
    kinds = config.layer_types or list(
        map(every(6, FULL, SLIDING), range(config.num_hidden_layers))
    )
    config.layer_types = kinds = [*kinds[:-1], FULL]
    full_config = _Config.of(stored | _full_attention_sizes(config), **defaults)
    full = replace(attention(full_config, context), keys_as_values=config.attention_k_eq_v)
    model = stack(config, context, mixers={FULL: full})
    model = model.with_attention(scale=1.0, head_norms=True, value_norm=True)
    if config.enable_moe_block:
        sizes = config.num_experts, config.top_k_experts, config.moe_intermediate_size
        model = with_experts(model, Experts(*sizes, own_norms=True), model.layers[0].mlp)
    model = replace(model, layer_scalars=True, layer_input_width=_layer_input_width(config))
    return _sharing_keys(replace(as_gemma(model, config), renames=_NAMES), config)


def _full_attention_sizes(config: _Config) -> Json:
    """transformers first wrote them under keys of their own, and then for each such layer."""
    if (own := config.per_layer_config) is None:
        kv_heads = config.attention_k_eq_v and config.num_global_key_value_heads
        return {
            "head_dim": config.global_head_dim,
            "num_key_value_heads": kv_heads or config.num_key_value_heads,
        }
    sizes = own.get(len(config.layer_types) - 1, {})
    if sizes.keys() - {"head_dim", "num_key_value_heads"} or any(
        own.get(index, {}) != (sizes if kind == FULL else {})
        for index, kind in enumerate(config.layer_types)
    ):
        raise UnsupportedModelError(
            "'per_layer_config' is implemented only for the heads of full attention."
        )
    return sizes


def _layer_input_width(config: _Config) -> int:
    width = config.hidden_size_per_layer_input
    if width % 64 or (width and config.vocab_size_per_layer_input != config.vocab_size):
        raise UnsupportedModelError(
            "'hidden_size_per_layer_input' is implemented for multiples of 64, and with a "
            "'vocab_size_per_layer_input' that equals 'vocab_size'."
        )
    require_inputs(width * len(config.layer_types))
    return width


def _sharing_keys(model: Architecture, config: _Config) -> Architecture:
    """The last layers take keys and values from the latest layer of their type that has any."""
    kinds = config.layer_types
    first = max(len(kinds) - config.num_kv_shared_layers, 0)
    sources = {kind: index for index, kind in enumerate(kinds[:first])}
    if sources.keys() != set(kinds):
        raise ModelError("config.json: num_kv_shared_layers leaves a type of layer with no keys.")
    model = model.with_mixers(
        lambda index, _: {"shares_kv_with": sources[kinds[index]]} if index >= first else {}
    )
    wide = mlp(config.intermediate_size * (1 + config.use_double_wide_mlp))
    layers = (*model.layers[:first], *(replace(each, mlp=wide) for each in model.layers[first:]))
    unused = ((rf".*\.{at}\.self_attn\.[kv]_.*", "") for at in range(first, len(kinds)))
    return replace(model, layers=layers, renames=(*model.renames, *unused))


class _GgufConfig(LocalRopeConfig, ExpertsConfig):
    final_logit_softcapping: Softcap | None = None
    shared_kv_layers: NonNegativeInt = Field(0, alias="attention.shared_kv_layers")
    embedding_length_per_layer_input: NonNegativeInt = 0
    window_key_length: Count = Field(alias="attention.key_length_swa")
    window_value_length: Count | None = Field(None, alias="attention.value_length_swa")
    window_rope_channels: Count | None = Field(None, alias="rope.dimension_count_swa")
    kv_heads_by_layer: list[int] = Field([], alias="attention.head_count_kv.layers")
    widths_by_layer: list[int] = Field([], alias="feed_forward_length.layers")


def _gguf_keys(config: _GgufConfig, common: Json, file: Gguf) -> Json:
    keys, size = window_keys(config, common), config.window_key_length
    if {config.window_value_length, config.window_rope_channels} - {None, size}:
        raise UnsupportedModelError(
            "'attention.value_length_swa' or 'rope.dimension_count_swa' differs from the keys' "
            "length, which is not implemented."
        )
    kv_heads = dict(zip(keys["layer_types"], config.kv_heads_by_layer, strict=False))
    full = {
        "head_dim": common["head_dim"],
        "num_key_value_heads": kv_heads.get(FULL, config.kv_heads),
    }
    layers = [index for index, kind in enumerate(keys["layer_types"]) if kind == FULL]
    return keys | {
        "head_dim": size,
        "num_key_value_heads": kv_heads.get(SLIDING, config.kv_heads),
        "per_layer_config": dict.fromkeys(layers, full),
        "attention_k_eq_v": any(f"blk.{at}.attn_v.weight" not in file.tensors for at in layers[:1]),
        "num_kv_shared_layers": config.shared_kv_layers,
        "use_double_wide_mlp": len(set(config.widths_by_layer)) > 1,
        "final_logit_softcapping": config.final_logit_softcapping,
        "hidden_size_per_layer_input": config.embedding_length_per_layer_input,
        "vocab_size_per_layer_input": common["vocab_size"],
        "enable_moe_block": bool(config.expert_count),
        "num_experts": config.expert_count or None,
        "top_k_experts": config.expert_used_count or None,
        "moe_intermediate_size": config.expert_width or None,
    }


_GGUF_NAMES = GGUF_NAMES | {
    "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
    "post_ffw_norm_1": "post_feedforward_layernorm_1",
    "post_ffw_norm_2": "post_feedforward_layernorm_2",
    "ffn_gate_inp.scale": "router.norm.weight",
    "ffn_down_exps.scale": "router.per_expert_scale.weight",
    "layer_output_scale": "layer_scalar",
    "inp_gate": "layer_input.gate_proj",
    "proj": "layer_input.out_proj",
    "post_norm": "layer_input.norm",
}
GGUF = {"gemma4": GgufFamily("gemma4_text", _GgufConfig, _gguf_keys, _GGUF_NAMES)}

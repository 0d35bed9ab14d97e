"""Mistral, Ministral 3 and Mixtral."""

from dataclasses import replace

from pydantic import Field

from stoker.core.requests import Json
from stoker.formats.gguf import Gguf
from stoker.formats.gguf_config import GgufConfig
from stoker.formats.model_config import Count, DecoderConfig, Multiplier
from stoker.models.gguf_family import GgufFamily
from stoker.models.layers import Architecture, Experts
from stoker.models.stack import SLIDING, stack, with_experts

_MIXTRAL_NAMES = (
    (r"\.(block_sparse_moe|mlp)\.gate\.", ".router."),
    (r"\.(block_sparse_moe|mlp)\.experts\.", ".experts."),
)


class _MixtralConfig(DecoderConfig):
    num_local_experts: Count = 8
    num_experts_per_tok: Count = 2


def mistral(stored: Json, context: int | None) -> Architecture:
    config = DecoderConfig.of(
        stored, max_position_embeddings=131_072, num_key_value_heads=8, sliding_window=4096
    )
    return stack(config, context, lambda _: SLIDING)


def ministral3(stored: Json, context: int | None) -> Architecture:
    """What sets it apart is in its rope parameters: queries grow with their position."""
    defaults = {"head_dim": 128, "rms_norm_eps": 1e-5, "sliding_window": None}
    return mistral(defaults | {"max_position_embeddings": 262_144} | stored, context)


def mixtral(stored: Json, context: int | None) -> Architecture:
    config = _MixtralConfig.of(
        stored,
        max_position_embeddings=131_072,
        num_key_value_heads=8,
        rms_norm_eps=1e-5,
        rope_theta=1e6,
    )
    experts = Experts(
        config.num_local_experts, config.num_experts_per_tok, config.intermediate_size
    )
    model = with_experts(stack(config, context, lambda _: SLIDING), experts)
    return replace(model, renames=_MIXTRAL_NAMES)


class _GgufConfig(GgufConfig):
    query_growth: Multiplier = Field(0, alias="attention.temperature_scale")
    mscale_all_dim: Multiplier = Field(0, alias="rope.scaling.yarn_log_multiplier")


def _gguf_keys(config: _GgufConfig, common: Json, file: Gguf) -> Json:
    rope = {"mscale": 1, "mscale_all_dim": config.mscale_all_dim}
    rope["llama_4_scaling_beta"] = config.query_growth
    return {"rope_parameters": common["rope_parameters"] | rope}


GGUF = {"mistral3": GgufFamily("ministral3", _GgufConfig, _gguf_keys, interleaved=True)}

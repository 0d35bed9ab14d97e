"""Qwen2, Qwen2.5, Qwen3 and Qwen3's mixtures of experts."""

# ruff: noqa: RUF012  (Pydantic copies mutable defaults.)

from dataclasses import replace

from pydantic import AliasChoices, Field

from stoker.core.requests import Json
from stoker.formats.gguf import Gguf
from stoker.formats.gguf_config import ExpertsConfig
from stoker.formats.model_config import Count, DecoderConfig, Size
from stoker.models.gguf_family import GgufFamily
from stoker.models.layers import Architecture, Experts
from stoker.models.stack import FULL, SLIDING, stack, with_experts

EXPERT_NAMES = ((r"\.mlp\.gate\.", ".router."), (r"\.mlp\.experts\.", ".experts."))


class _Config(DecoderConfig):
    use_sliding_window: bool = False
    max_window_layers: int = 28


class _MoeConfig(_Config):
    num_experts: Count = Field(
        128, validation_alias=AliasChoices("num_experts", "num_local_experts")
    )
    num_experts_per_tok: Count = 8
    moe_intermediate_size: Size = 768
    norm_topk_prob: bool = False
    decoder_sparse_step: Size = 1
    mlp_only_layers: list[int] = []


def qwen2(stored: Json, context: int | None) -> Architecture:
    config = _Config.of(
        stored, max_position_embeddings=32_768, num_key_value_heads=32, sliding_window=4096
    )

    def kind_of(index: int) -> str:
        return SLIDING if config.use_sliding_window and index >= config.max_window_layers else FULL

    return stack(config, context, kind_of)


def qwen3(stored: Json, context: int | None) -> Architecture:
    return qwen2({"head_dim": 128} | stored, context).with_attention(head_norms=True)


def qwen3_moe(stored: Json, context: int | None) -> Architecture:
    config = _MoeConfig.of(
        stored, max_position_embeddings=32_768, num_key_value_heads=4, sliding_window=4096
    )
    experts = Experts(
        config.num_experts,
        config.num_experts_per_tok,
        config.moe_intermediate_size,
        normalised=config.norm_topk_prob,
    )

    def is_sparse(index: int) -> bool:
        return index not in config.mlp_only_layers and (index + 1) % config.decoder_sparse_step == 0

    model = stack(config, context, lambda _: SLIDING if config.use_sliding_window else FULL)
    model = with_experts(model.with_attention(head_norms=True), experts, is_sparse=is_sparse)
    return replace(model, renames=EXPERT_NAMES)


def _gguf_keys(config: ExpertsConfig, common: Json, file: Gguf) -> Json:
    return config.expert_keys | {"norm_topk_prob": True}


GGUF = {
    "qwen2": GgufFamily("qwen2"),
    "qwen3": GgufFamily("qwen3"),
    "qwen3moe": GgufFamily("qwen3_moe", ExpertsConfig, _gguf_keys),
    "qwen3vl": GgufFamily("qwen3"),
}

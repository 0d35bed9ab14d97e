"""gpt-oss: experts with a clamped gate, and attention with sinks, in windows by turns."""

from dataclasses import replace

from stoker.core.requests import Json
from stoker.formats.gguf import Gguf
from stoker.formats.gguf_config import ExpertsConfig, WindowedConfig
from stoker.formats.model_config import Count, DecoderConfig, Multiplier
from stoker.models.gguf_family import GgufFamily
from stoker.models.layers import Architecture, Clamp, Experts
from stoker.models.stack import FULL, SLIDING, every, stack, with_experts

_NAMES = (
    (r"\.mlp\.(router|experts)\.", r".\1."),
    (r"\.gate_up_proj", ".gate_up_pairs"),
    (r"(_pairs|_proj)$", r"\1.transposed"),
    (r"_blocks$", ""),
    (r"_bias$", ".bias"),
)
_YARN = {
    "rope_type": "yarn",
    "factor": 32,
    "truncate": False,
    "original_max_position_embeddings": 4096,
}


class _Config(DecoderConfig):
    num_local_experts: Count = 128
    num_experts_per_tok: Count = 4
    swiglu_alpha: Multiplier = 1.702
    swiglu_limit: Multiplier = 7


def gpt_oss(stored: Json, context: int | None) -> Architecture:
    config = _Config.of(
        stored,
        head_dim=64,
        max_position_embeddings=131_072,
        num_key_value_heads=8,
        rms_norm_eps=1e-5,
        rope_scaling=_YARN,
        rope_theta=150_000,
        sliding_window=128,
    )
    experts = Experts(
        config.num_local_experts,
        config.num_experts_per_tok,
        config.intermediate_size,
        clamp=Clamp(config.swiglu_limit, config.swiglu_alpha),
    )
    model = stack(config, context, every(2, FULL, SLIDING)).with_attention(sinks=True)
    return replace(with_experts(model, experts), renames=_NAMES)


class _GgufConfig(WindowedConfig, ExpertsConfig):
    pass


def _gguf_keys(config: _GgufConfig, common: Json, file: Gguf) -> Json:
    """No key says that YaRN's range is not rounded to whole channels."""
    rope = common["rope_parameters"] | {"truncate": False}
    return config.expert_keys | {"sliding_window": config.window, "rope_parameters": rope}


_GGUF_NAMES = {"ffn_gate_up_pairs": "experts.gate_up_pairs"}
GGUF = {"gpt-oss": GgufFamily("gpt_oss", _GgufConfig, _gguf_keys, _GGUF_NAMES)}

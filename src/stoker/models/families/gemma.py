"""Gemma 2 and Gemma 3: sliding windows, and a norm on either side of each block."""

from dataclasses import replace

from stoker.core.errors import UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.gguf import Gguf
from stoker.formats.gguf_config import LocalRopeConfig, WindowedConfig
from stoker.formats.model_config import DecoderConfig, Divisor, Size, Softcap
from stoker.models.gguf_family import GgufFamily
from stoker.models.layers import Architecture
from stoker.models.stack import FULL, SLIDING, every, stack

DEFAULTS = {
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "max_position_embeddings": 131_072,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}


class GemmaConfig(DecoderConfig):
    final_logit_softcapping: Softcap | None = None
    query_pre_attn_scalar: Divisor = 256


class _Gemma2Config(GemmaConfig):
    attn_logit_softcapping: Softcap | None = None


class _Gemma3Config(GemmaConfig):
    sliding_window_pattern: Size = 6
    rope_local_base_freq: Divisor = 10_000


def gemma2(stored: Json, context: int | None) -> Architecture:
    config = _Gemma2Config.of(
        stored,
        **DEFAULTS | {"max_position_embeddings": 8192},
        attn_logit_softcapping=50,
        final_logit_softcapping=30,
    )
    model = stack(config, context, every(2, FULL, SLIDING)).with_attention(
        scale=config.query_pre_attn_scalar**-0.5, softcap=config.attn_logit_softcapping
    )
    return replace(as_gemma(model, config), norm_offset=1.0)


def gemma3(stored: Json, context: int | None) -> Architecture:
    config = _Gemma3Config.of(stored, **DEFAULTS, rope_theta=1e6, vocab_size=262_208)
    if not config.rope_parameters:
        config.rope_parameters = {
            FULL: config.rope_scaling,
            SLIDING: {"rope_theta": config.rope_local_base_freq},
        }
    model = stack(config, context, every(config.sliding_window_pattern, FULL, SLIDING))
    model = model.with_attention(scale=config.query_pre_attn_scalar**-0.5, head_norms=True)
    return replace(as_gemma(model, config), norm_offset=1.0)


def as_gemma(model: Architecture, config: GemmaConfig) -> Architecture:
    return replace(
        model,
        embedding_scale=config.hidden_size**0.5,
        logit_softcap=config.final_logit_softcapping,
        output_norms=True,
    )


class _Gemma2GgufConfig(WindowedConfig):
    attn_logit_softcapping: Softcap = 50
    final_logit_softcapping: Softcap = 30


def _gemma2_keys(config: _Gemma2GgufConfig, common: Json, file: Gguf) -> Json:
    return _query_scalar(config, common, layers_of_27b=46) | {
        "sliding_window": config.window or 4096,
        "attn_logit_softcapping": config.attn_logit_softcapping,
        "final_logit_softcapping": config.final_logit_softcapping,
    }


def _gemma3_keys(config: LocalRopeConfig, common: Json, file: Gguf) -> Json:
    return window_keys(config, common) | _query_scalar(config, common, layers_of_27b=62)


def window_keys(config: LocalRopeConfig, common: Json) -> Json:
    pattern, local = config.window_pattern, {"rope_theta": config.window_rope_base}
    if isinstance(pattern, int):
        pattern = [(index + 1) % pattern != 0 for index in range(config.block_count)]
    if len(pattern) != config.block_count:
        raise UnsupportedModelError("'attention.sliding_window_pattern' does not list each layer.")
    return {
        "sliding_window": config.window,
        "layer_types": [SLIDING if slides and config.window else FULL for slides in pattern],
        "rope_parameters": {FULL: common["rope_parameters"], SLIDING: local},
    }


def _query_scalar(config: WindowedConfig, common: Json, layers_of_27b: int) -> Json:
    """No key holds it, so llama.cpp too knows the one odd size by its depth."""
    is_27b = config.block_count == layers_of_27b
    scalar = config.embedding_length / config.heads if is_27b else common["head_dim"]
    return {"query_pre_attn_scalar": scalar}


GGUF_NAMES = {
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
GGUF = {
    "gemma2": GgufFamily("gemma2", _Gemma2GgufConfig, _gemma2_keys, GGUF_NAMES),
    "gemma3": GgufFamily("gemma3_text", LocalRopeConfig, _gemma3_keys, GGUF_NAMES),
}

"""Phi-3 and Phi-4. They differ from Mistral only in storing their projections fused."""

from stoker.core.requests import Json
from stoker.formats.gguf import Gguf
from stoker.formats.gguf_config import WindowedConfig
from stoker.formats.model_config import DecoderConfig
from stoker.models.gguf_family import GgufFamily
from stoker.models.layers import Architecture
from stoker.models.stack import SLIDING, stack


def phi3(stored: Json, context: int | None) -> Architecture:
    config = DecoderConfig.of(
        stored,
        max_position_embeddings=4096,
        original_max_position_embeddings=4096,
        rms_norm_eps=1e-5,
    )
    return stack(config, context, lambda _: SLIDING)


def _gguf_keys(config: WindowedConfig, common: Json, file: Gguf) -> Json:
    return {"sliding_window": config.window}


GGUF = {"phi3": GgufFamily("phi3", WindowedConfig, _gguf_keys, {"ffn_up": "mlp.gate_up_proj"})}

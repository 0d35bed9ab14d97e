"""Llama, and the many models that call themselves so."""

from stoker.core.requests import Json
from stoker.formats.gguf import Gguf
from stoker.formats.gguf_config import ExpertsConfig
from stoker.formats.model_config import DecoderConfig
from stoker.models.gguf_family import GgufFamily
from stoker.models.layers import Architecture
from stoker.models.stack import stack


def llama(stored: Json, context: int | None) -> Architecture:
    return stack(DecoderConfig.of(stored), context)


def _mixtral_keys(config: ExpertsConfig, common: Json, file: Gguf) -> Json:
    return {"model_type": "mixtral", **config.expert_keys} if config.expert_count else {}


GGUF = {"llama": GgufFamily("llama", ExpertsConfig, _mixtral_keys, interleaved=True)}

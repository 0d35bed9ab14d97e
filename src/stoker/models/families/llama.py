"""Llama, and the many models that call themselves so."""

from stoker.core.requests import Json
from stoker.formats.model_config import DecoderConfig
from stoker.models.layers import Architecture
from stoker.models.stack import stack


def llama(stored: Json, context: int | None) -> Architecture:
    return stack(DecoderConfig.of(stored), context)

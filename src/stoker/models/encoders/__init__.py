"""Embedding and reranking models that Stoker builds itself, a file for each architecture."""

from collections.abc import Callable

from stoker.core.requests import Json
from stoker.formats.encoder_card import BERT_TYPES, DECODER_TYPES
from stoker.models.encoders.bert import describe_bert
from stoker.models.encoders.decoders import describe_decoder
from stoker.models.encoders.description import BertLike, DecoderBased
from stoker.models.encoders.modernbert import describe_modernbert
from stoker.models.encoders.nomic_bert import describe_nomic_bert
from stoker.models.encoders.reading import require

ENCODERS: dict[str, Callable[[Json], BertLike | DecoderBased]] = {
    **dict.fromkeys(BERT_TYPES, describe_bert),
    "modernbert": describe_modernbert,
    "nomic_bert": describe_nomic_bert,
    **dict.fromkeys(DECODER_TYPES, describe_decoder),
}


def describe_encoder(config: Json) -> BertLike | DecoderBased:
    """Reads a config.json of transformers 4 or 5. Refuses by name what is not implemented."""
    require({"model_type": ""} | config, model_type=tuple(ENCODERS), quantization_config=())
    return ENCODERS[config["model_type"]](config)

"""From an encoder's files to its description, its tensors and its head."""

from stoker.core.models import ModelSource
from stoker.formats.encoder_card import EncoderCard
from stoker.formats.files import read_json
from stoker.formats.gguf import Gguf, read_gguf
from stoker.formats.ollama_gguf import standardised
from stoker.formats.sentence_transformers import read_encoder_card
from stoker.formats.weight_files import mention_unused_files
from stoker.models.encoders import describe_encoder
from stoker.models.encoders.description import BertLike, DecoderBased
from stoker.models.encoders.gguf import describe_gguf_encoder, open_gguf_encoder
from stoker.models.encoders.gguf_bert import open_gguf_bert
from stoker.models.encoders.head import Head, load_head
from stoker.models.encoders.tensors import BertTensors, Tensors
from stoker.models.tensors import CheckpointTensors, DecoderTensors


def read_encoder(source: ModelSource) -> tuple[BertLike | DecoderBased, EncoderCard]:
    """A folder needs no weights for this."""
    if source.format == "gguf":
        return describe_gguf_encoder(_read_gguf(source))
    return describe_encoder(read_json(source.path / "config.json")), read_encoder_card(source.path)


def open_bert(source: ModelSource, model: BertLike, card: EncoderCard) -> tuple[BertTensors, Head]:
    if source.format == "gguf":
        return open_gguf_bert(_read_gguf(source), model), Head(model.width)
    stored = Tensors(source.path)
    tensors, head = BertTensors(stored, model), load_head(model, card, source.task, stored)
    stored.mention_unused()
    return tensors, head


def open_decoder_based(
    source: ModelSource, model: DecoderBased, card: EncoderCard
) -> tuple[DecoderTensors, Head]:
    if source.format == "gguf":
        return open_gguf_encoder(_read_gguf(source), model, source.task)
    tensors = Tensors(source.path)
    mention_unused_files(source.path, tensors.checkpoint.files)
    stack = CheckpointTensors(tensors.checkpoint, model.decoder)
    return stack, load_head(model, card, source.task, tensors)


def _read_gguf(source: ModelSource) -> Gguf:
    return standardised(read_gguf(source.path))

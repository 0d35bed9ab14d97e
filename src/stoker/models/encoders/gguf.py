"""GGUF files of embedders and rerankers.

One that is built on a decoder is restated as the file of a plain language model, and a head.
"""

from dataclasses import replace

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.models import Task
from stoker.formats.encoder_card import GGUF_BERTS, GGUF_DECODERS, LONGEST_CONTEXT, EncoderCard
from stoker.formats.ggml_types import GGML_TYPES
from stoker.formats.gguf import Gguf
from stoker.formats.gguf_data import dequantise, read_rows
from stoker.models.encoders.decoders import looking_both_ways
from stoker.models.encoders.description import BertLike, DecoderBased
from stoker.models.encoders.gguf_bert import describe_gguf_bert
from stoker.models.encoders.head import Head
from stoker.models.encoders.tensors import Floats
from stoker.models.gguf_tensors import GgufTensors, decoder_in

_POOLINGS = {1: "mean", 2: "cls", 3: "last", 4: "last"}
"""By llama.cpp's pooling type. The last of them ranks."""
_OWN_KEYS = ("pooling_type", "classifier.", "dense_")
_DENSE, _CLASSIFIER = ("dense_2.weight", "dense_3.weight"), "cls.output.weight"


def describe_gguf_encoder(file: Gguf) -> tuple[BertLike | DecoderBased, EncoderCard]:
    """It refuses by name a setting or a tensor that is not implemented."""
    card = EncoderCard(LONGEST_CONTEXT, pooling=_POOLINGS.get(file.setting("pooling_type")))
    if file.architecture in GGUF_BERTS:
        return describe_gguf_bert(file), card
    decoder, _ = decoder_in(_language_model(file), None)
    if file.architecture == "gemma-embedding":
        decoder = looking_both_ways(decoder)
    return DecoderBased(decoder), card


def open_gguf_encoder(file: Gguf, model: DecoderBased, task: Task) -> tuple[GgufTensors, Head]:
    head = Head(model.width)
    if task == "rerank":
        rows = _matrix(file, _CLASSIFIER, head.width)
        if len(rows) > 2:
            raise UnsupportedModelError(f"It has {len(rows)} labels. A reranker has one score.")
        head.add_logit_score(rows)
    for name in _DENSE:
        if name in file.tensors:
            head.add_matrix(_matrix(file, name, head.width))
    return GgufTensors(_language_model(file), model.decoder), head


def _language_model(file: Gguf) -> Gguf:
    own, plain = file.architecture, GGUF_DECODERS[file.architecture]
    settings = {
        f"{plain}.{name}": value
        for name, value in file.settings.items()
        if not name.startswith(_OWN_KEYS)
    }
    if own == "gemma-embedding":
        settings.pop(f"{plain}.attention.causal", None)
    unused = (*_DENSE, _CLASSIFIER, "output.weight")
    tensors = {name: tensor for name, tensor in file.tensors.items() if name not in unused}
    return replace(file, metadata=settings | {"general.architecture": plain}, tensors=tensors)


def _matrix(file: Gguf, name: str, inputs: int) -> Floats:
    tensor = file.tensors.get(name)
    if not tensor or tensor.shape[1:] != (inputs,) or tensor.type not in GGML_TYPES:
        raise ModelError(
            f"{file.parts[0]} lacks {name} as a matrix of {inputs} inputs. Take another conversion."
        )
    return dequantise(read_rows(tensor), tensor.type).astype("float32")

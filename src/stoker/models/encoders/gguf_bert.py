"""GGUF files of BERT, XLM-RoBERTa and Nomic BERT that embed."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.documents import JsonDocument
from stoker.formats.ggml_types import GGML_TYPES
from stoker.formats.gguf import Gguf
from stoker.formats.gguf_data import FLOAT_TYPES, dequantise, read_rows
from stoker.formats.model_config import Count, Size
from stoker.models.encoders import describe_encoder
from stoker.models.encoders.description import BertLike
from stoker.models.encoders.tensors import BertTensors, Floats

_CURE = "Take another conversion of the model."
_SHARED_NAMES = {
    "words": "token_embd",
    "types": "token_types",
    "embedding_norm": "token_embd_norm",
    "o_proj": "blk.{}.attn_output",
    "attention_norm": "blk.{}.attn_output_norm",
    "down_proj": "blk.{}.ffn_down",
    "mlp_norm": "blk.{}.layer_output_norm",
}
_BERT_NAMES = _SHARED_NAMES | {
    "positions": "position_embd",
    "qkv_proj": "blk.{}.attn_q blk.{}.attn_k blk.{}.attn_v",
    "up_proj": "blk.{}.ffn_up",
}
_NOMIC_NAMES = _SHARED_NAMES | {
    "qkv_proj": "blk.{}.attn_qkv",
    "up_proj": "blk.{}.ffn_gate blk.{}.ffn_up",
}
_IRRELEVANT = ("pooling_type", "normalize_embeddings", "classifier.", "vocab_size")
"""The card has the pooling, and all vectors are normalised."""


class _Config(JsonDocument):
    """Each field has its name in config.json."""

    num_hidden_layers: Count = Field(alias="block_count")
    max_position_embeddings: Size = Field(alias="context_length")
    hidden_size: Annotated[int, Field(gt=0, le=2**20)] = Field(alias="embedding_length")
    intermediate_size: Size = Field(alias="feed_forward_length")
    num_attention_heads: Count = Field(alias="attention.head_count")
    layer_norm_eps: NonNegativeFloat = Field(alias="attention.layer_norm_epsilon")
    rotary_emb_base: float = Field(1000, alias="rope.freq_base", gt=1)

    @property
    def implied(self) -> Json:
        """The keys that a file may also have, each with the one value that is implemented."""
        head_size = self.hidden_size // self.num_attention_heads
        return {
            "attention.causal": False,
            "attention.head_count_kv": self.num_attention_heads,
            "attention.key_length": head_size,
            "attention.value_length": head_size,
        }


def describe_gguf_bert(file: Gguf) -> BertLike:
    """It refuses by name a setting or a tensor that is not implemented."""
    config = _Config.parse(file.settings, file.parts[0])
    declared = {field.alias for field in _Config.model_fields.values()}
    for key, value in file.settings.items():
        if not (
            key in declared or key.startswith(_IRRELEVANT) or value == config.implied.get(key, 0)
        ):
            name = f"{file.architecture}.{key}"
            raise UnsupportedModelError(f"The file sets {name!r}, which is not implemented.")
    is_bert = file.architecture == "bert"  # RoBERTa's kin too, less their unused positions.
    tables = {
        "vocab_size": _rows(file, "token_embd"),
        "type_vocab_size": _rows(file, "token_types"),
    }
    model = describe_encoder(
        config.model_dump() | tables | {"model_type": "bert" if is_bert else "nomic_bert"}
    )
    assert isinstance(model, BertLike)
    model = replace(model, namings=(_BERT_NAMES if is_bert else _NOMIC_NAMES,))
    open_gguf_bert(file, model)
    return model


def open_gguf_bert(file: Gguf, model: BertLike) -> BertTensors:
    stored = _Tensors(file)
    tensors = BertTensors(stored, model)
    if stored.unused:
        raise UnsupportedModelError(
            f"The weights hold {min(stored.unused)!r}, which is not implemented."
        )
    return tensors


class _Tensors:
    def __init__(self, file: Gguf) -> None:
        self._file = file
        self.unused = set(file.tensors)

    def __contains__(self, name: str) -> bool:
        return name in self._file.tensors

    def read(self, name: str, *shape: int) -> Floats:
        tensor = self._file.tensors[name]
        floats = dequantise(read_rows(tensor), tensor.type)
        return floats.astype(np.float32, copy=False).reshape(shape)

    def expect(self, name: str, *shape: int) -> None:
        # llama.cpp has more kinds of BERT under each architecture's name.
        if not (tensor := self._file.tensors.get(name)):
            raise UnsupportedModelError(f"A model without {name!r} is not implemented.")
        if tensor.type not in (GGML_TYPES if tensor.shape[1:] else FLOAT_TYPES):
            raise UnsupportedModelError(
                f"The tensor {name} is stored as {tensor.type}, which is not implemented."
            )
        if shape not in (tensor.shape, (1, *tensor.shape)):
            raise ModelError(
                f"The tensor {name} has the shape {list(tensor.shape)}, but the header of "
                f"{self._file.parts[0]} implies {list(shape)}. {_CURE}"
            )
        self.unused.discard(name)


def _rows(file: Gguf, table: str) -> int:
    """A table of one row is stored as a vector."""
    tensor = file.tensors.get(f"{table}.weight")
    return tensor.shape[0] if tensor and tensor.shape[1:] else 1

"""A GGUF file's tensors, under transformers' names and with their rows in transformers' order."""

import logging
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.formats.files import fingerprint_files
from stoker.formats.floats import numpy_type
from stoker.formats.ggml_types import GGML_TYPES
from stoker.formats.gguf import Gguf, GgufTensor, read_gguf
from stoker.formats.gguf_data import FLOAT_TYPES, read_rows
from stoker.formats.ollama_gguf import has_ollamas_layout, holds_vision, standardised
from stoker.models.gguf_architectures import FAMILIES, ROPE_FACTORS, describe_gguf
from stoker.models.layers import Architecture
from stoker.models.tensor_shapes import EMBEDDING, FINAL_NORM, HEAD
from stoker.models.tensors import DecoderTensors

log = logging.getLogger(__name__)

_OUTER = {"token_embd": EMBEDDING, "output_norm": FINAL_NORM, "output": HEAD}
_IN_A_LAYER = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_qkv": "self_attn.qkv_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
_OWN_NAMES = {
    "gemma3": {
        "post_attention_norm": "post_attention_layernorm",
        "ffn_norm": "pre_feedforward_layernorm",
        "post_ffw_norm": "post_feedforward_layernorm",
    },
    "phi3": {"ffn_up": "mlp.gate_up_proj"},
}
_TURNED = re.compile(r"model\.layers\.(\d+)\.self_attn\.[qk]_proj\.\w+")


class GgufTensors(DecoderTensors):
    def __init__(self, file: Gguf, architecture: Architecture) -> None:
        cure = "Take another conversion of the model"
        super().__init__(architecture, f"the header of {file.parts[0]}", cure)
        self.file, self.origin = file, file.parts[0]
        modules = _modules(file.architecture, len(architecture.layers))
        for stored, tensor in file.tensors.items():
            if stored not in ROPE_FACTORS:
                module, _, kind = stored.rpartition(".")
                self._add(stored, f"{modules.get(module, '')}.{kind}", tensor.shape, tensor.type)
                _require_known_type(stored, tensor)
        if architecture.tied_head:
            del self._expected[f"{HEAD}.weight"]
        if name := self._missing():
            # llama.cpp takes each bias as optional, where we take fused ones together.
            error = UnsupportedModelError if name.endswith(".bias") else ModelError
            raise error(f"{file.parts[0]} lacks {name}, which its header implies. {cure}.")
        self.fingerprint = fingerprint_files(file.parts)

    def read_raw(self, name: str, rows: slice = slice(None)) -> NDArray[np.uint8]:
        home, shape = self._homes[name], self.shapes[name]
        read = partial(self._read_stored, self.file.tensors[home.stored], is_vector=not shape[1:])
        if not (FAMILIES[self.file.architecture].interleaved and (at := _TURNED.fullmatch(name))):
            return _as_rows(home.take(read, shape, rows))
        data = _as_rows(home.take(read, shape, slice(None)))
        pairs = data.reshape(
            -1, self._model.attentions[int(at[1])].head_size // 2, 2, data.shape[1]
        )
        return pairs.swapaxes(1, 2).reshape(data.shape)[rows]

    @staticmethod
    def _read_stored(tensor: GgufTensor, rows: slice, *, is_vector: bool) -> NDArray[Any]:
        """A matrix has bytes along its last axis, and a vector has its floats."""
        data = read_rows(tensor, rows)
        if is_vector:
            return data.view(numpy_type(tensor.type))
        return data.reshape(len(data), *tensor.shape[1:-1], -1)


def _as_rows(data: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(data).reshape(len(data), -1).view(np.uint8)


def load_gguf_decoder(path: Path, context: int | None) -> tuple[Architecture, GgufTensors]:
    """For a back end that will run it. It takes any part of a split model."""
    file = read_gguf(path)
    opened = decoder_in(file, context)
    if holds_vision(file):
        log.info("%s also holds a vision encoder, which is skipped: it serves text only.", path)
    return opened


def decoder_in(file: Gguf, context: int | None) -> tuple[Architecture, GgufTensors]:
    """It reads no weights."""
    text = standardised(file)
    try:
        architecture = describe_gguf(text, context)
        return architecture, GgufTensors(text, architecture)
    except UnsupportedModelError as error:
        if not has_ollamas_layout(file):
            raise
        raise ModelError(
            f"{error} llama.cpp cannot read it either, since it is in Ollama's own layout. Take "
            "a GGUF of the same model from Hugging Face."
        ) from None


def _modules(architecture: str, layers: int) -> dict[str, str]:
    """transformers' name for each of llama.cpp's."""
    names = _IN_A_LAYER | _OWN_NAMES.get(architecture, {})
    return _OUTER | {
        f"blk.{index}.{stored}": f"model.layers.{index}.{name}"
        for index in range(layers)
        for stored, name in names.items()
    }


def _require_known_type(stored: str, tensor: GgufTensor) -> None:
    if tensor.type not in (GGML_TYPES if len(tensor.shape) > 1 else FLOAT_TYPES):
        raise UnsupportedModelError(
            f"The tensor {stored} is stored as {tensor.type}, which is not implemented."
        )

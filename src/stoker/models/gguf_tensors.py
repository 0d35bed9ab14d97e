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
from stoker.formats.ollama_gguf import (
    has_ollamas_layout,
    holds_known_tower,
    holds_vision,
    standardised,
)
from stoker.models.architectures import GGUF_FAMILIES
from stoker.models.gguf_architectures import ROPE_FACTORS, describe_gguf
from stoker.models.layers import Architecture
from stoker.models.tensor_homes import is_unused
from stoker.models.tensor_shapes import EMBEDDING, FINAL_NORM, HEAD, LAYER_EMBEDDING
from stoker.models.tensors import DecoderTensors

log = logging.getLogger(__name__)

_OUTER = {
    "token_embd": EMBEDDING,
    "token_embd_norm": FINAL_NORM,  # LFM2's, despite the name.
    "output_norm": FINAL_NORM,
    "output": HEAD,
    "per_layer_token_embd": LAYER_EMBEDDING,
    "per_layer_model_proj": "model.layer_inputs.in_proj",
    "per_layer_proj_norm": "model.layer_inputs.norm",
}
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
    "post_attention_norm": "post_attention_layernorm",
    "attn_sinks": "self_attn.sinks",
    "ffn_gate_inp": "router",
    "ffn_gate_up_exps": "experts.gate_up_proj",
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
    **{f"ffn_{part}_shexp": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
    **{f"ffn_{part}_exps": f"experts.{part}_proj" for part in ("gate", "up", "down")},
    "ssm_in": "mixer.in_proj",
    "ssm_conv1d": "mixer.conv1d",
    "ssm_dt.bias": "mixer.dt_bias.weight",
    "ssm_a": "mixer.A_log.weight",
    "ssm_d": "mixer.D.weight",
    "ssm_norm": "mixer.norm",
    "ssm_out": "mixer.out_proj",
}
_IN_BLOCK = re.compile(r"blk\.(\d{1,9})\.(.*)", re.ASCII)
_TURNED = re.compile(r"model\.layers\.(\d+)\.self_attn\.[qk]_proj\.\w+")


class GgufTensors(DecoderTensors):
    def __init__(self, file: Gguf, architecture: Architecture) -> None:
        cure = "Take another conversion of the model"
        super().__init__(architecture, f"the header of {file.parts[0]}", cure)
        self.file, self.origin = file, file.parts[0]
        for stored, tensor in file.tensors.items():
            if stored not in ROPE_FACTORS and (name := self._our_name(stored)) is not None:
                self._add(stored, name, tensor.shape, tensor.type)
                _require_known_type(stored, tensor, is_vector=self._is_vector(name))
        self._require_alike_experts()
        if architecture.tied_head:
            del self._expected[f"{HEAD}.weight"]
        if name := self._missing():
            # llama.cpp takes each bias as optional, where we take fused ones together.
            error = UnsupportedModelError if name.endswith(".bias") else ModelError
            raise error(f"{file.parts[0]} lacks {name}, which its header implies. {cure}.")
        self.fingerprint = fingerprint_files(file.parts)

    def read(self, name: str, rows: slice = slice(None)) -> NDArray[np.floating[Any]]:
        floats = super().read(name, rows)
        return np.log(-floats) if ".A_log." in name else floats  # The file has A itself.

    def read_raw(self, name: str, rows: slice = slice(None)) -> NDArray[np.uint8]:
        home, shape = self._homes[name], self.shapes[name]
        read = partial(self._read_stored, self.file.tensors[home.stored], is_vector=not shape[1:])
        if not (
            GGUF_FAMILIES[self.file.architecture].interleaved and (at := _TURNED.fullmatch(name))
        ):
            return _as_rows(home.take(read, shape, rows))
        data = _as_rows(home.take(read, shape, slice(None)))
        pairs = data.reshape(
            -1, self._model.attentions[int(at[1])].head_size // 2, 2, data.shape[1]
        )
        return pairs.swapaxes(1, 2).reshape(data.shape)[rows]

    def _our_name(self, stored: str) -> str | None:
        at = _IN_BLOCK.fullmatch(stored)
        if at and len(self._model.layers) <= int(at[1]) < self.file.setting("block_count"):
            return None  # A head that drafts tokens.
        return our_gguf_name(stored, self.file.architecture, self._model)

    def _is_vector(self, name: str) -> bool:
        return name.endswith(".bias") or len(self._expected.get(name, ())) == 1

    def _require_alike_experts(self) -> None:
        """The kernels fuse each expert's gate and up projections."""
        for name, kind in self.types.items():
            up = name.replace(".experts.0.gate_proj.weight", ".experts.0.up_proj.weight")
            if self.types.get(up, kind) != kind:
                raise UnsupportedModelError(
                    f"{self._homes[name].stored} is stored as {kind}, and {self._homes[up].stored} "
                    f"as {self.types[up]}. Experts of two types are not implemented."
                )

    @staticmethod
    def _read_stored(tensor: GgufTensor, rows: slice, *, is_vector: bool) -> NDArray[Any]:
        """A matrix has bytes along its last axis, and a vector has its floats."""
        data = read_rows(tensor, rows)
        if is_vector:
            return data.view(numpy_type(tensor.type))
        return data.reshape(len(data), *tensor.shape[1:-1], -1)


def our_gguf_name(stored: str, architecture: str, model: Architecture) -> str | None:
    """None if it is not used, and empty if it is not known. `architecture` is llama.cpp's."""
    names, prefix = _OUTER, ""
    if at := _IN_BLOCK.fullmatch(stored):
        names = _IN_A_LAYER | dict(GGUF_FAMILIES[architecture].names)
        prefix, stored = f"model.layers.{at[1]}.", at[2]
    module, _, kind = stored.rpartition(".")
    name = prefix + (names.get(stored) or f"{names.get(module, '')}.{kind}")
    return None if is_unused(name, model) else name


def _as_rows(data: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(data).reshape(len(data), -1).view(np.uint8)


def load_gguf_decoder(path: Path, context: int | None) -> tuple[Architecture, GgufTensors]:
    """For a back end that will run it. It takes any part of a split model."""
    file = read_gguf(path)
    opened = decoder_in(file, context)
    if holds_vision(file) and not holds_known_tower(file):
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


def _require_known_type(stored: str, tensor: GgufTensor, *, is_vector: bool) -> None:
    if tensor.type not in (FLOAT_TYPES if is_vector else GGML_TYPES):
        raise UnsupportedModelError(
            f"The tensor {stored} is stored as {tensor.type}, which is not implemented."
        )

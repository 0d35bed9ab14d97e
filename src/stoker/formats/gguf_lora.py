"""A LoRA adapter as llama.cpp's converter writes it."""

import math
import re
from functools import partial

import numpy as np

from stoker.core.errors import ModelError
from stoker.formats.ggml_types import GGML_TYPES
from stoker.formats.gguf import Gguf, GgufTensor
from stoker.formats.gguf_data import dequantise, read_rows
from stoker.formats.lora import Factors, Lora, Update, sizes_of, unsupported

_FACTOR = re.compile(r"(.+)\.weight\.lora_([ab])")
_EMBEDDING = "token_embd"
"""Its A is stored with a row for each token."""
_TYPE, _ALPHA = "adapter.type", "adapter.lora.alpha"


def is_adapter(file: Gguf) -> bool:
    return file.metadata.get("general.type") == "adapter"


def read_gguf_lora(file: Gguf) -> Lora:
    path = file.parts[0]
    _check_settings(file)
    factors: dict[str, dict[str, GgufTensor]] = {}
    for name, tensor in file.tensors.items():
        if not (found := _FACTOR.fullmatch(name)):
            raise unsupported(f"{path} holds {name}, which replaces a weight of the base.")
        if tensor.type not in GGML_TYPES:
            raise unsupported(f"{path} holds {name} as {tensor.type}.")
        factors.setdefault(found[1], {})[found[2]] = tensor
    updates = {module: _update(file, module, pair) for module, pair in factors.items()}
    base = file.metadata.get("general.base_model.0.repo_url")
    return Lora(path, base if isinstance(base, str) else None, updates, file.architecture)


def _check_settings(file: Gguf) -> None:
    path = file.parts[0]
    if (kind := file.metadata.get(_TYPE)) != "lora":
        raise unsupported(f"{path} sets {_TYPE} to {kind!r}.")
    for key in file.metadata.keys() - {_TYPE, _ALPHA}:
        if key.startswith(("adapter.", "tokenizer.chat_template")):
            raise unsupported(f"{path} sets {key}.")
    alpha = file.metadata.get(_ALPHA, 0)
    if not (isinstance(alpha, int | float) and math.isfinite(alpha)):
        raise ModelError(f"{path} is damaged: its {_ALPHA} is {alpha!r}. Convert it again.")


def _update(file: Gguf, module: str, pair: dict[str, GgufTensor]) -> Update:
    a, b = (pair[factor].shape if factor in pair else None for factor in "ab")
    transposed = module == _EMBEDDING
    outputs, inputs, rank = sizes_of(file.parts[0], module, a[::-1] if a and transposed else a, b)
    scale = file.metadata.get(_ALPHA, 0) / rank or 1.0  # As in llama.cpp, where there is no alpha.
    return Update(outputs, inputs, rank, scale, transposed, partial(_read, pair, transposed))


def _read(pair: dict[str, GgufTensor], transposed: bool) -> Factors:
    a, b = (dequantise(read_rows(pair[each]), pair[each].type).astype(np.float32) for each in "ab")
    return a.T if transposed else a, b

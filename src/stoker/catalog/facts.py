"""Reads a model's family, size and quantisation from the headers of its files."""

import math
from collections import Counter
from collections.abc import Mapping

from stoker.catalog.folders import contained
from stoker.core.facts import ModelFacts, TensorFacts
from stoker.core.models import ModelSource
from stoker.core.requests import Json
from stoker.formats.checkpoint import Safetensors
from stoker.formats.ctranslate2 import ConvertedWhisper
from stoker.formats.encoder_card import folder_of
from stoker.formats.files import read_json
from stoker.formats.gguf import read_gguf
from stoker.formats.weight_files import safetensors_files

_GGUF_KEYS = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "vocab_size": "vocab_size",
}
_LONGEST_LIST = 5


def read_facts(source: ModelSource) -> ModelFacts:
    with contained(source.path):
        return _of_gguf(source) if source.format == "gguf" else _of_folder(source)


def _of_gguf(source: ModelSource) -> ModelFacts:
    file = read_gguf(source.path)
    tensors = {name: TensorFacts(each.type, each.shape) for name, each in file.tensors.items()}
    metadata: Json = {
        key: _plain(value)
        for key, value in file.metadata.items()
        if not key.startswith("tokenizer.chat_template")
    }
    stated = _file_types().get(metadata.get("general.file_type", -1))
    return ModelFacts(file.architecture, stated or _commonest_type(tensors), metadata, tensors)


def _file_types() -> dict[int, str]:
    from gguf import LlamaFileType  # It is slow to import, and a server starts without it.

    return {each.value: each.name.partition("_")[2] for each in LlamaFileType}


def _of_folder(source: ModelSource) -> ModelFacts:
    config = read_json(folder_of(source.path) / "config.json")
    converted = source.format == "ctranslate2"
    family = "whisper" if converted else str(config.get("model_type", ""))
    sizes: Json = config | (config.get("text_config") or {})
    metadata = {f"{family}.{ours}": sizes[key] for key, ours in _GGUF_KEYS.items() if key in sizes}
    files = safetensors_files(source.path) if source.format == "safetensors" else []
    stored = ConvertedWhisper(source.path) if converted else Safetensors(source.path, files)
    tensors = {name: TensorFacts(kind, stored.shapes[name]) for name, kind in stored.types.items()}
    return ModelFacts(family, _commonest_type(tensors), metadata, tensors)


def _commonest_type(tensors: Mapping[str, TensorFacts]) -> str:
    weights: Counter[str] = Counter()
    for each in tensors.values():
        weights[each.type] += math.prod(each.shape)
    return max(weights, key=weights.__getitem__, default="")


def _plain(value: object) -> object:
    """As JSON can hold it. A long list, such as the vocabulary's scores, is left empty."""
    if isinstance(value, memoryview | list):
        return [_plain(item) for item in value] if len(value) <= _LONGEST_LIST else []
    return None if isinstance(value, float) and not math.isfinite(value) else value

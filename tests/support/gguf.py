"""GGUF files, converted from models that transformers makes."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np

from tests.support.models import SMOL_VOCABULARY, smol_folder, write_tiny_model

WINDOW = 16
_MAMBA = {"state_size": 8, "conv_kernel": 4, "time_step_rank": 4}
_CONFIGS = {
    "llama": ("llama", {}),
    "gemma3": (
        "gemma3_text",
        {
            "head_dim": 16,
            "query_pre_attn_scalar": 16,
            "sliding_window": WINDOW,
            "layer_types": ["sliding_attention", "full_attention"],
        },
    ),
    "mamba": ("mamba", _MAMBA),
    "jamba": (
        "jamba",
        {
            "attn_layer_period": 2,
            "attn_layer_offset": 1,
            "num_experts": 1,
            "num_experts_per_tok": 1,
            "mamba_d_state": 8,
            "mamba_dt_rank": 4,
        },
    ),
}
_MAMBA_SETTINGS = {f"ssm.{key}": value for key, value in (_MAMBA | {"inner_size": 128}).items()}
_SETTINGS = {
    "llama": {},
    "gemma3": {
        "attention.sliding_window": WINDOW,
        "attention.sliding_window_pattern": 2,
        "rope.freq_base": 1e6,
    },
    "mamba": _MAMBA_SETTINGS
    | {"attention.head_count": 0, "attention.head_count_kv": 0, "feed_forward_length": 0},
    "jamba": _MAMBA_SETTINGS | {"attention.head_count_kv": [0, 2]},
}


class Blocks(NamedTuple):
    """A matrix as a GGUF file stores it: [rows, bytes a row], and ggml's name for its type."""

    rows: np.ndarray
    type: str


def write_tiny_gguf(
    path,
    architecture="llama",
    *,
    vocabulary=SMOL_VOCABULARY,
    metadata=None,
    quantised=False,
    tensors_per_part=0,
):
    """A random-weight chat model with SmolLM2's tokenizer and template, and a context of 2,048.

    The architectures are llama, gemma3 (a sliding window), mamba and jamba (hybrid). `metadata`
    overrides entries by their full names, and None drops one. With `tensors_per_part`, the files
    are NAME-00001-of-0000N.gguf and so on. Returns the same model in transformers.
    """
    model_type, config = _CONFIGS[architecture]
    with tempfile.TemporaryDirectory() as folder:
        model = write_tiny_model(Path(folder), model_type, vocab_size=vocabulary, **config)
    sizes = model.config
    settings = {
        "context_length": 2048,
        "block_count": sizes.num_hidden_layers,
        "embedding_length": sizes.hidden_size,
        "feed_forward_length": sizes.intermediate_size,
        "attention.head_count": sizes.num_attention_heads,
        "attention.head_count_kv": sizes.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": getattr(sizes, "rms_norm_eps", 1e-5),
    } | _SETTINGS[architecture]
    write_gguf(
        path,
        prefixed(architecture, settings) | smol_vocabulary(vocabulary) | (metadata or {}),
        {
            name: _converted(architecture, name, weights, sizes)
            for name, weights in renamed_weights(architecture, model)
        },
        quantised=quantised,
        tensors_per_part=tensors_per_part,
    )
    return model


def write_bert_gguf(path, model, tokenizer, metadata=None):
    """A BERT from transformers, with its pooler and classifier if it has a classifier."""
    sizes, ids = model.config, tokenizer.get_vocab()
    tensors = dict(renamed_weights("bert", model.base_model))
    if hasattr(model, "classifier"):
        for name, layer in {"cls": model.bert.pooler.dense, "cls.output": model.classifier}.items():
            tensors |= {f"{name}.{k}": w.detach().numpy() for k, w in layer.named_parameters()}
    settings = {
        "context_length": sizes.max_position_embeddings,
        "block_count": sizes.num_hidden_layers,
        "embedding_length": sizes.hidden_size,
        "feed_forward_length": sizes.intermediate_size,
        "attention.head_count": sizes.num_attention_heads,
        "attention.layer_norm_epsilon": sizes.layer_norm_eps,
        "attention.causal": False,
    }
    pieces, special = sorted(ids, key=ids.get), set(tokenizer.all_special_tokens)
    kinds = [gguf.TokenType.CONTROL if p in special else gguf.TokenType.NORMAL for p in pieces]
    vocabulary = {
        "tokenizer.ggml.model": "bert",
        "tokenizer.ggml.tokens": [
            p if p in special else p[2:] if p.startswith("##") else f"\u2581{p}" for p in pieces
        ],
        "tokenizer.ggml.token_type": [int(kind) for kind in kinds],
        "tokenizer.ggml.token_type_count": sizes.type_vocab_size,
    }
    write_gguf(path, prefixed("bert", settings) | vocabulary | (metadata or {}), tensors)


def write_gguf(path, metadata, tensors=None, *, quantised=False, tensors_per_part=0):
    entries = {key: value for key, value in metadata.items() if value is not None}
    path.parent.mkdir(parents=True, exist_ok=True)
    architecture = entries.pop("general.architecture", "llama")
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=tensors_per_part)
    for key, value in entries.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else None
        writer.add_key_value(key, value, kind or gguf.GGUFValueType.get_type(value))
    for name, weights in (tensors or {}).items():
        if isinstance(weights, Blocks):
            writer.add_tensor(name, weights.rows, raw_dtype=gguf.GGMLQuantizationType[weights.type])
        elif quantised and weights.ndim == 2 and weights.shape[1] % 32 == 0:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quantize(weights, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, np.ascontiguousarray(weights))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_back(path):
    """What `write_gguf` needs to write a file of floats again, as the gguf package reads it."""
    reader = gguf.GGUFReader(path)
    fields = {key: field for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    metadata = {key: field.contents() for key, field in fields.items()}
    return metadata, {tensor.name: np.array(tensor.data) for tensor in reader.tensors}


def prefixed(architecture, settings):
    named = {f"{architecture}.{key}": value for key, value in settings.items()}
    return named | {"general.architecture": architecture}


def renamed_weights(architecture, model):
    [member] = [key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture]
    names = gguf.get_tensor_name_map(member, model.config.num_hidden_layers)
    for name, weights in model.named_parameters():
        if renamed := names.get_name(name, try_suffixes=(".weight", ".bias")):
            yield renamed, weights.detach().numpy()


def smol_vocabulary(size=SMOL_VOCABULARY):
    """SmolLM2's tokenizer, or its first `size` tokens, as llama.cpp's converter stores it."""
    tokenizer = json.loads((smol_folder() / "tokenizer.json").read_bytes())
    settings = json.loads((smol_folder() / "tokenizer_config.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    merges = [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    kinds = (gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in range(size))
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": sorted(ids, key=ids.get)[:size],
        "tokenizer.ggml.token_type": [int(kind) for kind in kinds],
        "tokenizer.ggml.merges": [merge for merge in merges if ids[merge.replace(" ", "")] < size],
        "tokenizer.ggml.bos_token_id": ids[settings["bos_token"]],
        "tokenizer.ggml.eos_token_id": ids[settings["eos_token"]],
        "tokenizer.ggml.unknown_token_id": ids[settings["unk_token"]],
        "tokenizer.ggml.padding_token_id": ids[settings["pad_token"]],
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": settings["chat_template"],
    }


def _converted(architecture, name, weights, config):
    if architecture == "llama" and name.endswith(("attn_q.weight", "attn_k.weight")):
        # llama.cpp rotates neighbouring channels, and transformers the two halves of a head.
        halves = weights.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
        return halves.swapaxes(1, 2).reshape(weights.shape)
    if architecture == "gemma3" and name.endswith("norm.weight"):
        return weights + 1
    if name.endswith("ssm_a"):
        return -np.exp(weights)
    return weights.squeeze()

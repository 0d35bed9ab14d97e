"""Tiny models of odd shapes, damaged at will, for the property tests and scripts/fuzz.py.

Every decision is `pick(options)`. The first option is always the plain one.
"""

import json
import os
import struct
from contextlib import suppress
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors.numpy

from stoker.backends.native import load_gguf, load_safetensors
from stoker.backends.native.loading import _load
from stoker.core.backend import Chunk
from stoker.core.errors import ModelError
from stoker.core.models import LoadOptions
from stoker.formats.floats import numpy_type
from stoker.formats.ggml_types import GGML_TYPES
from stoker.formats.gguf_data import FLOAT_TYPES
from stoker.formats.model_config import DecoderConfig
from stoker.models.architectures import GGUF_FAMILIES, describe
from stoker.models.tensors import DecoderTensors
from tests.support.architectures import CASES
from tests.support.gguf import Blocks, prefixed, write_gguf
from tests.support.models import TINY

MEMORY = 2**30
_NUMBERS = [0, 1, 2, 3, 6, 4097, 2**14, 2**31 - 1, 2**32 - 1, -1.0, 0.5, 1e-45, 3e38, np.nan]
_ODD = [None, *_NUMBERS, True, "none", "yarn", "longrope", [4, 4], [0.5], [True], ["x"]]
_ODD_IN_JSON = [*_ODD, 1e-320, 1e308, 10**400, [], {}, "\ud800", ["sliding_attention"]]
_SIZES = [1, 2, 3, 4, 8, 32, 33, 64, 96, 192, True, False]
_WORDS = [struct.pack("<I", each) for each in (0, 1, 8, 9, 30, 2**31, 2**32 - 1)]
_WORDS += [struct.pack("<f", each) for each in (np.inf, 3e38, 1e18)] + [b"\0\x7c", b"\xff\x7b"]
_BYTES = [bytes([each]) for each in range(256)]
_ROPES = [
    {"rope_type": "default", "rope_theta": 500, "partial_rotary_factor": 1},
    {"rope_type": "linear", "factor": 2},
    {"rope_type": "yarn", "factor": 2, "attention_factor": 1, "beta_fast": 32, "beta_slow": 1},
    {"rope_type": "llama3", "factor": 2, "low_freq_factor": 1, "high_freq_factor": 4},
    {"rope_type": "longrope", "short_factor": [1], "original_max_position_embeddings": 64},
]
_DENSE = ["llama", "mistral3", "qwen2", "qwen3", "gemma3", "phi3", "granite", "smollm3"]
_GGUF_KEYS = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "max_position_embeddings": "context_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
}


def run_any_model(folder, pick):
    """Writes a model to an empty folder. Returns whether it ran, and False if it was refused."""
    if pick([True, False]):
        load, path = load_gguf, write_any_gguf(folder, pick)
    else:
        load, path = load_safetensors, write_any_checkpoint(folder, pick)
    with suppress(ModelError):
        run(load, path, pick)
        return True
    return False


def run_any_description(pick):
    """Any architecture with odd values in its config, on whatever weights that implies."""
    model_type, config = CASES[pick(list(CASES))]
    config = TINY | config
    for _ in range(pick([1, 2, 3])):
        config[pick(sorted(config))] = pick(pick([_SIZES, _ODD_IN_JSON]))
    with suppress(ModelError):
        model = describe(config | {"model_type": model_type}, None)
        if len(model.layers) < 9 and (tensors := _Made(model)).parameters < 2**22:
            run(lambda _, options: _load(model, tensors, options, None), None, pick)
            return True
    return False


class _Made(DecoderTensors):
    origin, fingerprint = Path(), ""

    def __init__(self, model):
        super().__init__(model, "", "")
        self.shapes = {
            name: shape for name, shape in self._expected.items() if name.endswith("weight")
        }
        self.types = dict.fromkeys(self.shapes, "F32")

    def read_raw(self, name, rows=slice(None)):
        floats = _floats(self.shapes[name], np.float32)[rows]
        return floats.reshape(len(floats), -1).view(np.uint8)


def run(load, path, pick):
    options = LoadOptions(
        Path(os.devnull),  # No cache: a sanitizer cannot see where arrays end in a mapped file.
        threads=pick([1, 2]),
        memory=MEMORY,
        precision=pick(["int8", "int4", "full"]),
        batch_tokens=(rows := pick([3, 1, 7, 40])),
        kv_cache_bytes=2**22,
    )
    backend = load(path, options)
    limits, handle = backend.limits, backend.create()
    tokens = [limits.vocabulary - 1] * min(rows, limits.context)
    logits = backend.forward([Chunk(handle, tokens, len(tokens))])
    assert logits.shape == (len(tokens), limits.vocabulary)
    return logits


def write_any_gguf(folder, pick):
    architecture, config = pick(_DENSE), _config(pick)
    family = GGUF_FAMILIES[architecture]
    settings = {key: config[name] for name, key in _GGUF_KEYS.items()}
    settings["attention.key_length"] = settings["attention.value_length"] = config["head_dim"]
    settings |= {"logit_scale": 2.0} if architecture == "granite" else {}
    keys = [field.alias or name for name, field in family.config.model_fields.items()]
    tensors = {
        name: _ggml_tensor(shape, pick)
        for _, name, shape in _tensors(family.model_type, config, pick)
    }
    path = folder / "model.gguf"
    write_gguf(path, prefixed(architecture, _changed(settings, keys, _ODD, pick)), tensors)
    path.write_bytes(_damaged(path.read_bytes(), 256 + 64 * len(tensors), pick))
    return path


def write_any_checkpoint(folder, pick):
    kinds = sorted({GGUF_FAMILIES[name].model_type for name in _DENSE} | {"granite"})
    config = _config(pick) | {"model_type": pick(kinds)}
    kind = pick([ml_dtypes.bfloat16, np.float16, np.float32, np.float64])
    shapes = {name: shape for name, _, shape in _tensors(config["model_type"], config, pick)}
    data = safetensors.numpy.save({name: _floats(shape, kind) for name, shape in shapes.items()})
    (folder / "config.json").write_text(json.dumps(changed_config(config, pick)))
    (folder / "model.safetensors").write_bytes(_damaged(data, 100 * len(shapes), pick))
    return folder


def changed_config(config, pick):
    rope = pick(_ROPES)
    config = config | {"rope_scaling": _changed(rope, list(rope), _ODD_IN_JSON, pick)}
    return _changed(config, list(DecoderConfig.model_fields), _ODD_IN_JSON, pick)


def _config(pick):
    return {
        "vocab_size": pick([5, 1, 67]),
        "hidden_size": pick([32, 256, 96, 1, 20, 288, 512]),
        "intermediate_size": pick([32, 256, 1, 70, 160]),
        "num_hidden_layers": pick([1, 2]),
        "num_attention_heads": pick([2, 4, 6, 2, 4, 3]),
        "num_key_value_heads": pick([1, 2]),
        "head_dim": pick([16, 64, 128, 2, 24, 80, 32, 48, 7, 4098]),
        "max_position_embeddings": pick([128, 2, 17]),
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": pick([True, False]),
    }


def _tensors(model_type, config, pick):
    """Each one's name in transformers and in llama.cpp, and its shape."""
    width, mlp, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    layer = [
        ("self_attn.q_proj", "attn_q", (queries, width)),
        ("self_attn.k_proj", "attn_k", (keys, width)),
        ("self_attn.v_proj", "attn_v", (keys, width)),
        ("mlp.gate_proj", "ffn_gate", (mlp, width)),
        ("mlp.up_proj", "ffn_up", (mlp, width)),
    ]
    if model_type == "phi3":
        layer = [
            ("self_attn.qkv_proj", "attn_qkv", (queries + 2 * keys, width)),
            ("mlp.gate_up_proj", "ffn_up", (2 * mlp, width)),
        ]
    layer += [
        ("self_attn.o_proj", "attn_output", (width, queries)),
        ("mlp.down_proj", "ffn_down", (width, mlp)),
    ]
    norms = {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}
    if model_type == "gemma3_text":
        norms["post_attention_layernorm"] = "post_attention_norm"
        norms["pre_feedforward_layernorm"] = "ffn_norm"
        norms["post_feedforward_layernorm"] = "post_ffw_norm"
    layer += [(name, stored, (width,)) for name, stored in norms.items()]
    if model_type in ("gemma3_text", "qwen3"):
        layer += [(f"self_attn.{part}_norm", f"attn_{part}_norm", (head,)) for part in "qk"]

    biased = pick([False, True])
    for index in range(config["num_hidden_layers"]):
        for name, stored, shape in layer:
            names = f"model.layers.{index}.{name}", f"blk.{index}.{stored}"
            yield *(f"{each}.weight" for each in names), shape
            if biased and len(shape) == 2:
                yield *(f"{each}.bias" for each in names), shape[:1]
    yield "model.norm.weight", "output_norm.weight", (width,)
    yield "model.embed_tokens.weight", "token_embd.weight", (config["vocab_size"], width)
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", "output.weight", (config["vocab_size"], width)


def _floats(shape, kind):
    return (np.random.default_rng(shape).random(shape, np.float32) - 0.5).astype(kind)


def _ggml_tensor(shape, pick):
    if len(shape) == 1:
        return _floats(shape, np.float32)
    fitting = [name for name, each in GGML_TYPES.items() if shape[1] % each.block_weights == 0]
    name = pick(fitting[::-1])
    if name in FLOAT_TYPES:
        return Blocks(_floats(shape, numpy_type(name)).view(np.uint8), name)
    size = shape[0], shape[1] // GGML_TYPES[name].block_weights * GGML_TYPES[name].block_bytes
    # Bytes this small make no scale infinite.
    return Blocks(np.random.default_rng(shape).integers(64, size=size, dtype=np.uint8), name)


def _changed(settings, keys, values, pick):
    return settings | {pick(keys): pick(values) for _ in range(pick([0, 0, 0, 0, 1, 2]))}


def _damaged(sound, header_bytes, pick):
    data = bytearray(sound)
    for _ in range(pick([0, 0, 0, 0, 1, 2])):
        place = pick(pick([range(header_bytes), range(0, len(data), 2)]))
        new = pick(pick([_WORDS, _BYTES]))
        data[place : place + len(new)] = new
    return data

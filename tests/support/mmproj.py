"""GGUF files of the tiny models that read images, and small stand-ins that are only headers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from tests.support.gguf import prefixed, read_back, write_gguf
from tests.support.llama_cpp_sources import llama_cpp_sources
from tests.support.vision import FAMILIES, write_tiny_vision_model

NARROWER = ("f16", "bf16", "q8_0")
_CONVERTER = Path(__file__).with_name("convert_to_gguf.py")
_NORMAL, _CONTROL, _UNUSED = 1, 3, 5


def convert_tiny_vision_models(folder):
    """Writes FAMILY/, FAMILY.gguf and mmproj-FAMILY.gguf, and for Idefics3 also TYPE.gguf.

    Returns the keys and tensors of the files of F32 by their stems, as a vocabulary reads slowly.
    """
    commands = []
    for family in FAMILIES:
        write_tiny_vision_model(folder / family, family)
        own = [family, "--outtype", "f32", "--outfile"]
        commands += [
            [*own, f"{family}.gguf", *["--no-mtp"] * (family == "qwen3_5")],
            [*own, f"mmproj-{family}.gguf", "--mmproj"],
        ]
    commands += [
        ["idefics3", "--outtype", t, "--outfile", f"{t}.gguf", "--mmproj"] for t in NARROWER
    ]
    _as_published(folder)
    command = [sys.executable, _CONVERTER, llama_cpp_sources(), json.dumps(commands)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    contents = {path.stem: read_back(path) for path in folder.glob("mmproj-*")}
    for family in FAMILIES:
        metadata, tensors = contents[family] = read_back(path := folder / f"{family}.gguf")
        if family == "gemma3":  # The converter stores no pattern of layers.
            metadata["gemma3.attention.sliding_window_pattern"] = 2
        metadata |= _vocabulary(folder / family)
        write_gguf(path, metadata, tensors)
    return contents


def write_model_header(path, architecture="gemma3", width=64, **general):
    """Enough to be listed and paired. `general` has keys such as `name`."""
    metadata = prefixed(architecture, {"embedding_length": width, "block_count": 1})
    general = {f"general.{key}": value for key, value in general.items()}
    write_gguf(path, metadata | general, {"token_embd.weight": np.zeros((4, width), np.float32)})
    return path


def write_projector_header(path, kind="gemma3", width=64, **general):
    metadata = prefixed("clip", {"projector_type": kind, "vision.projection_dim": width})
    general = {f"general.{key}": value for key, value in general.items()}
    write_gguf(path, metadata | general, {"v.post_ln.weight": np.zeros(999, np.float32)})
    return path


def _as_published(folder):
    """The converter goes by what real checkpoints have, and stores no scale for Gemma's queries."""
    tensors = load_file(path := folder / "gemma3/model.safetensors").items()
    renamed = {k.replace("vision_tower.", "vision_tower.vision_model."): v for k, v in tensors}
    save_file(renamed, path, {"format": "pt"})
    for family, keys in {
        "gemma3": {"query_pre_attn_scalar": 32},
        "idefics3": {"architectures": ["VLlama3ForCausalLM"]},
    }.items():
        config = json.loads((path := folder / family / "config.json").read_text())
        config["text_config"] |= keys
        path.write_text(json.dumps(config))


def _vocabulary(folder):
    """As the converter stores it, which would take seconds for each."""
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    size = json.loads((folder / "config.json").read_bytes())["text_config"]["vocab_size"]
    tokens = dict(enumerate((f"[PAD{token}]", _UNUSED) for token in range(size)))
    tokens |= {token: (text, _NORMAL) for text, token in tokenizer["model"]["vocab"].items()}
    tokens |= {each["id"]: (each["content"], _CONTROL) for each in tokenizer["added_tokens"]}
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": [text for text, _ in tokens.values()],
        "tokenizer.ggml.token_type": [kind for _, kind in tokens.values()],
        "tokenizer.ggml.merges": [" ".join(merge) for merge in tokenizer["model"]["merges"]],
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": (folder / "chat_template.jinja").read_text(),
    }

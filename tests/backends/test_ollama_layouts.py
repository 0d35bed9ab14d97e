"""Files in the layouts of Ollama's own converter give transformers' logits, with no llama.cpp."""

import logging
import struct
import sys
from functools import cache, partial

import gguf
import numpy as np
import pytest

from stoker.backends import load_backend
from stoker.catalog import find_model
from stoker.core.errors import ModelError
from stoker.tokenizer.gguf import load_gguf
from tests.support import ollama_layouts
from tests.support.architectures import CASES
from tests.support.contract import alone, load_options, median_kl, random_tokens
from tests.support.gguf import Blocks, prefixed, smol_vocabulary, write_gguf
from tests.support.models import reference_logits, write_tiny_model

TOKENS = random_tokens(100, seed=1)
LAYOUTS = {
    "gpt-oss": ("gpt-oss", partial(ollama_layouts.gpt_oss, fused=False)),
    "gpt-oss-fused": ("gpt-oss", partial(ollama_layouts.gpt_oss, fused=True)),
    **{case: (case, ollama_layouts.qwen35) for case in ("qwen3.5", "qwen3.5-moe")},
    **{case: (case, ollama_layouts.gemma4) for case in ("gemma4-small", "gemma4-moe")},
    "lfm2": ("lfm2", ollama_layouts.lfm2),
    "lfm2-moe": ("lfm2-moe", ollama_layouts.lfm2_moe),
}
AS_PUBLISHED = {
    "gpt-oss": {"swiglu_limit": 7.0},
    "lfm2": {"conv_bias": False},
    "lfm2-moe": {"routed_scaling_factor": 1.0},
}
MXFP4 = gguf.GGMLQuantizationType.MXFP4


@pytest.fixture(autouse=True)
def without_llama_cpp(monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """Gives a layout's keys, its tensors, and transformers' logits."""

    @cache
    def convert(layout):
        case, write = LAYOUTS[layout]
        model_type, config = CASES[case]
        folder = tmp_path_factory.mktemp(layout)
        model = write_tiny_model(folder, model_type, **config | AS_PUBLISHED.get(case, {}))
        return *write(model), reference_logits(model, TOKENS)

    return convert


def logits(path, **options):
    options = load_options(path.parent / "cache", threads=1, precision="full", **options)
    return alone(load_backend(find_model(str(path)), options), TOKENS)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_logits_match_transformers(converted, tmp_path, layout):
    keys, tensors, expected = converted(layout)
    write_gguf(path := tmp_path / "a.gguf", keys, tensors)
    np.testing.assert_allclose(logits(path), expected, atol=2e-4)


def write_mxfp4(path, keys, tensors, *, first_release=False):
    """Ollama 0.11.0 gave the type the number 4, and kept the order of safetensors' codes."""
    experts = {}
    for name in (name for name in tensors if name.endswith("_exps.weight")):
        rows = gguf.quantize(np.ascontiguousarray(tensors[name]), MXFP4)
        if first_release:
            blocks = rows.reshape(-1, 17)
            codes = np.hstack([blocks[:, 1:] & 15, blocks[:, 1:] >> 4])
            blocks[:, 1:] = codes[:, ::2] | codes[:, 1::2] << 4
        experts[name] = Blocks(rows, "MXFP4")
    write_gguf(path, keys, tensors | experts)
    if first_release:
        data = bytearray(path.read_bytes())
        for name in experts:
            after_shape = data.index(name.encode()) + len(name) + struct.calcsize("<I3Q")
            struct.pack_into("<I", data, after_shape, 4)
        path.write_bytes(data)
    return path


def test_gpt_oss_has_the_same_experts_in_each_of_its_three_layouts(converted, tmp_path, caplog):
    *apart, expected = converted("gpt-oss")
    *fused, _ = converted("gpt-oss-fused")
    with caplog.at_level(logging.INFO, "stoker"):
        found = logits(write_mxfp4(tmp_path / "apart.gguf", *apart))
    assert "The kernels lack some types" in caplog.text
    assert "llamacpp" not in caplog.text
    assert median_kl(expected, found) < 0.05
    np.testing.assert_array_equal(logits(write_mxfp4(tmp_path / "fused.gguf", *fused)), found)
    first = write_mxfp4(tmp_path / "first.gguf", *fused, first_release=True)
    np.testing.assert_array_equal(logits(first), found)


@pytest.mark.parametrize("layout", ["gpt-oss", "lfm2"])
def test_the_architecture_names_the_pre_tokenizer(converted, tmp_path, caplog, layout):
    keys, tensors, _ = converted(layout)
    vocabulary = smol_vocabulary(512) | {"tokenizer.ggml.pre": "default"}
    write_gguf(path := tmp_path / "a.gguf", keys | vocabulary, tensors)
    load_gguf(path)
    assert "names no pre-tokenizer" not in caplog.text


@pytest.mark.parametrize(
    ("layout", "changes", "more", "named"),
    [
        ("qwen3.5", {"ssm.v_head_reordered": False}, [], "v_head_reordered.*Hugging Face"),
        ("qwen3.5-moe", {"norm_top_k_prob": False}, [], "norm_top_k_prob.*Hugging Face"),
        ("qwen3.5-moe", {}, ["blk.0.ssm_ba.weight"], "ssm_ba.*Hugging Face"),  # Qwen3-Next.
        ("qwen3.5", {}, ["blk.0.ssm_dt.bias"], "ssm_dt"),
        ("gemma4-moe", {"attention.global_head_count_kv": 1}, [], "global_head.*Hugging Face"),
        ("lfm2-moe", {"expert_weights_scale": 2.0}, [], "expert_weights_scale"),
    ],
)
def test_what_would_be_misread_is_refused_by_name(
    converted, tmp_path, layout, changes, more, named
):
    keys, tensors, _ = converted(layout)
    keys = keys | prefixed(keys["general.architecture"], changes)
    more = dict.fromkeys(more, np.ones(4, np.float32))
    write_gguf(path := tmp_path / "a.gguf", keys, tensors | more)
    with pytest.raises(ModelError, match=named):
        logits(path)


def test_gemma4_without_its_encoders_is_still_kept_from_llama_cpp(converted, tmp_path):
    keys, tensors, _ = converted("gemma4-moe")
    text = {name: each for name, each in tensors.items() if each is not ollama_layouts.MEDIA}
    write_gguf(path := tmp_path / "a.gguf", keys | {"tokenizer.ggml.model": "llama"}, text)
    with pytest.raises(ModelError, match="Ollama's own layout of 'gemma4'"):
        logits(path, backend="llamacpp")

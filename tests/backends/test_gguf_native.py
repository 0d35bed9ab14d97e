"""Which GGUF files the native back end takes, Ollama's among them, and what becomes of the rest."""

import logging
import os
import subprocess
import sys

import gguf
import numpy as np
import psutil
import pytest

from stoker.backends import describe_backend, llamacpp_gpu, load_backend, load_encoder
from stoker.catalog import find_model
from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.models.architectures import describe
from stoker.models.gguf_tensors import load_gguf_decoder
from tests.support.contract import alone, load_options, random_tokens
from tests.support.gguf import (
    prefixed,
    read_back,
    renamed_weights,
    smol_vocabulary,
    write_gguf,
    write_tiny_gguf,
)
from tests.support.models import TINY, reference_logits, write_tiny_model

TOKENS = random_tokens(60, seed=2)
ONES = np.ones(64, np.float32)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Its keys, its tensors, and the same model in transformers."""
    path = tmp_path_factory.mktemp("gguf") / "tiny.gguf"
    model = write_tiny_gguf(path, vocabulary=512)
    return *read_back(path), model


@pytest.fixture
def write(tmp_path, llama):
    def write(keys=None, tensors=None, *, name="m.gguf", architecture="llama", **options):
        """None drops a key or a tensor."""
        metadata = {key.replace("llama.", f"{architecture}."): v for key, v in llama[0].items()}
        kept = {k: v for k, v in (llama[1] | (tensors or {})).items() if v is not None}
        write_gguf(tmp_path / name, metadata | prefixed(architecture, keys or {}), kept, **options)
        return tmp_path / name

    return write


def load(path, **options):
    options = load_options(path.parent / "cache", **{"threads": 1, "precision": "full"} | options)
    return load_backend(find_model(str(path)), options)


def chosen(path, **options):
    return describe_backend(find_model(str(path)), load_options(path.parent, **options)).split(",")[
        0
    ]


@pytest.mark.parametrize(
    ("keys", "tensors", "named"),
    [
        ({"expert_group_count": 8}, {}, "llama.expert_group_count"),
        ({"final_logit_softcapping": 30.0}, {}, "final_logit_softcapping"),
        ({"attention.causal": False}, {}, "attention.causal"),
        ({"pooling_type": 1}, {}, "pooling_type"),
        ({"attention.sliding_window": 16}, {}, "sliding_window"),
        ({"attention.head_count_kv": [2, 1]}, {}, "layers differ in 'attention.head_count_kv'"),
        ({"attention.value_length": 8}, {}, "value_length"),
        ({"rope.dimension_count": 8}, {}, "dimension_count"),
        ({"rope.scaling.type": "dynamic"}, {}, "dynamic"),
        ({"rope.scaling.type": "longrope"}, {}, "rope_factors_short"),
        ({"rope.scaling.yarn_log_multiplier": 1.0}, {}, "yarn_log_multiplier"),
        ({"not_invented_yet": 1}, {}, "not_invented_yet"),
        ({}, {"output.bias": np.ones(512, np.float32)}, "output.bias"),
        ({}, {"blk.0.attn_sinks.weight": ONES}, "attn_sinks"),
        ({}, {"blk.0.attn_q.scale": ONES}, "attn_q.scale"),
        ({}, {"blk.0.attn_q.bias": ONES}, "k_proj.bias"),
        ({}, {"output_norm.weight": ONES.astype(np.int32)}, "stored as ggml type 26"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(write, keys, tensors, named):
    with pytest.raises(UnsupportedModelError, match=named):
        load_gguf_decoder(write(keys, tensors), None)


@pytest.mark.parametrize(
    ("keys", "tensors", "named"),
    [
        ({"block_count": 3}, {}, "lacks model.layers.2"),
        ({"block_count": None}, {}, "block_count is missing"),
        ({"feed_forward_length": 64}, {}, r"\[128, 64\], but the header .* implies \[64, 64\]"),
        ({"attention.head_count_kv": 3}, {}, "4 heads cannot share 3"),
        ({"rope.dimension_count": 18}, {}, "18 of a head's 16"),
        ({"rope.scaling.factor": 1e-45}, {}, "rope.scaling.factor is 1.4"),
        ({}, {"token_embd.weight": None}, "token_embd"),
        ({}, {"rope_freqs.weight": np.zeros(8, np.float32)}, "8 positive floats"),
        ({}, {"blk.0.attn_qkv.weight": np.ones((128, 64), np.float32)}, "q_proj.weight twice"),
    ],
)
def test_a_header_that_does_not_fit_its_weights_is_damage(write, keys, tensors, named):
    with pytest.raises(ModelError, match=named) as refusal:
        load(write(keys, tensors))
    assert refusal.type is ModelError


def test_keys_that_change_nothing_are_taken(write, llama):
    keys = {"expert_count": 0, "attention.causal": True, "attention.head_count_kv": [2, 2]}
    keys |= {"rope.scaling.type": "none", "rope.scaling.factor": 4.0, "use_parallel_residual": True}
    keys |= {"rope.scaling.yarn_attn_factor": 0.878}
    found = alone(load(write(keys), backend="native"), TOKENS)
    np.testing.assert_allclose(found, reference_logits(llama[2], TOKENS), atol=2e-4)


def test_raw_rows_are_the_files_blocks_in_transformers_order(write, llama):
    path = write(quantised=True)
    _, tensors = load_gguf_decoder(path, None)
    for name, weights in llama[2].named_parameters():
        kind = gguf.GGMLQuantizationType[tensors.types[name]]
        assert kind.name == ("Q8_0" if weights.ndim == 2 else "F32")
        blocks = gguf.quantize(weights.detach().numpy(), kind).view(np.uint8)
        np.testing.assert_array_equal(tensors.read_raw(name), blocks.reshape(len(weights), -1))
    assert str(path) not in {each.path for each in psutil.Process().memory_maps()}


def test_caches_tell_files_apart_and_notice_a_change_in_any_part(write, tmp_path):
    def state(path):
        fingerprint = load(path, precision="int8").fingerprint
        return fingerprint, set(tmp_path.glob("cache/weights/*/*"))

    write(name="split.gguf", tensors_per_part=8)
    first, second, third = sorted(tmp_path.glob("split*"))
    split, cached = state(first)
    assert state(second) == (split, cached)
    whole, both = state(write())
    assert whole != split
    assert len(both - cached) == len(cached) == len(both & cached) == 1
    third.write_bytes(third.read_bytes()[:-4] + bytes(4))
    changed, after = state(first)
    assert changed != split
    assert (len(after), after & both) == (2, both - cached)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "native"),
        ({"device": "CPU"}, "native"),
        ({"device": "gpu"}, "llamacpp"),
        ({"backend": "llamacpp"}, "llamacpp"),
    ],
)
def test_native_is_the_default_on_a_cpu(write, options, expected):
    assert chosen(write(), **options) == expected


def test_the_rest_goes_to_llama_cpp_or_says_how_to_install_it(write, caplog, monkeypatch):
    path = write({"attention.sliding_window": 4096})
    with caplog.at_level(logging.INFO, "stoker"):
        assert "llama.cpp" in load(path).fingerprint
    assert "sliding_window', which is not implemented. It runs on llama.cpp" in caplog.text
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    with pytest.raises(ModelError, match=r"sliding_window.* may run it: .*pip install .*\[gguf\]"):
        load(path)
    assert "native" in load(write()).fingerprint


@pytest.fixture
def gpu_build(tmp_path, monkeypatch):
    """A build of llama.cpp that has a library for CUDA, and does not start."""
    (tmp_path / "libggml-cuda.so").touch()
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(tmp_path))
    llamacpp_gpu._finds_a_gpu.cache_clear()
    yield
    llamacpp_gpu._finds_a_gpu.cache_clear()


@pytest.mark.usefixtures("gpu_build")
def test_llama_cpp_stays_the_default_where_it_has_a_gpu(write, monkeypatch):
    monkeypatch.setattr(llamacpp_gpu, "_PROBE", "pass")
    assert chosen(path := write()) == "llamacpp"
    assert chosen(path, device="cpu") == "native"
    assert "native" in load(path, backend="native").fingerprint
    assert chosen(write({}, VISION)) == "native"


@pytest.mark.usefixtures("gpu_build")
def test_a_broken_build_for_a_gpu_is_passed_over(write, caplog):
    assert chosen(write()) == "native"
    assert "finds none or does not start" in caplog.text


def test_the_probe_finds_no_gpu_in_a_build_for_the_cpu():
    probe = subprocess.run([sys.executable, "-c", llamacpp_gpu._PROBE], capture_output=True)
    assert (probe.returncode, b"Traceback" in probe.stderr) == (1, False)


def test_choosing_imports_no_slow_library(write):
    code = """
import sys
from stoker.backends import backend_for
from stoker.catalog import find_model
from stoker.core.models import LoadOptions
name = backend_for(find_model(sys.argv[1]), LoadOptions(None, 1, 2**32))
print(name, {"gguf", "llama_cpp", "ml_dtypes"} & sys.modules.keys())
"""
    printed = subprocess.check_output([sys.executable, "-c", code, write(quantised=True)])
    assert printed.decode() == f"native set(){os.linesep}"


VISION = {"v.blk.0.attn_q.weight": np.ones((8, 8), np.float32), "mm.norm.weight": ONES}
GEMMA_1B = {
    "attention.layer_norm_rms_epsilon": 1e-6,
    "final_logit_softcapping": 30.0,
    "rope.global.freq_base": 5e5,
    "rope.local.freq_base": 100.0,
}
GEMMA_4B = {"mm.tokens_per_image": 256, "vision.block_count": 1}


@pytest.mark.parametrize(
    ("layers", "keys", "vision", "full", "local"),
    [
        (26, GEMMA_1B, {}, {"rope_type": "default", "rope_theta": 5e5}, 100.0),
        (34, GEMMA_4B, VISION, {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6}, 1e4),
    ],
)
def test_ollamas_gemma3_agrees_with_transformers(
    tmp_path, caplog, layers, keys, vision, full, local
):
    ropes = {
        "full_attention": full,
        "sliding_attention": {"rope_type": "default", "rope_theta": local},
    }
    sizes = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 16}
    model = write_tiny_model(
        tmp_path, "gemma3_text", num_hidden_layers=layers, rope_parameters=ropes, **sizes
    )
    keys = keys | {
        "block_count": layers,
        "context_length": 2048,
        "embedding_length": 64,
        "feed_forward_length": 128,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.sliding_window": 16,
    }
    tensors = {
        name: weights + 1 if name.endswith("norm.weight") else weights
        for name, weights in renamed_weights("gemma3", model)
    }
    path = tmp_path / "blob" / f"sha256-{'0' * 64}"
    write_gguf(path, prefixed("gemma3", keys) | smol_vocabulary(513), tensors | vision)
    with caplog.at_level(logging.INFO, "stoker"):
        found = alone(load(path), TOKENS)
    np.testing.assert_allclose(found, reference_logits(model, TOKENS), atol=2e-4)
    assert "vision encoder, which is skipped" not in caplog.text
    assert find_model(str(path)).projector == (path if vision else None)


def test_ollamas_mistral3_runs(write, llama, caplog):
    keys = {"vision.block_count": 1, "spatial_merge_size": 2, "rope.scaling.type": ""}
    with caplog.at_level(logging.INFO, "stoker"):
        found = alone(load(write(keys, VISION, architecture="mistral3")), TOKENS)
    assert caplog.text.count("vision encoder, which is skipped") == 1
    np.testing.assert_allclose(found, reference_logits(llama[2], TOKENS), atol=2e-4)
    path = write(keys | {"rope.scaling.mscale": 0.7}, VISION, architecture="mistral3")
    with pytest.raises(ModelError, match=r"mistral3\.rope\.scaling\.mscale.* Ollama's own layout"):
        load(path)


def test_ollamas_ministral3_has_the_rope_of_its_config(write):
    rope = {
        "factor": 64.0,
        "beta_fast": 8.0,
        "beta_slow": 2.0,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    }
    keys = {f"rope.scaling.{key}": value for key, value in rope.items()}
    keys |= {"rope.scaling.type": "yarn", "rope.scaling.original_context_length": 32}
    path = write(keys | {"rope.scaling_beta": 0.25}, VISION, architecture="mistral3")
    rope |= {"type": "yarn", "original_max_position_embeddings": 32, "llama_4_scaling_beta": 0.25}
    expected = describe(
        TINY | {"model_type": "ministral3", "head_dim": 16, "rope_parameters": rope}, None
    )
    assert load_gguf_decoder(path, None)[0].layers == expected.layers


def test_bamba_is_left_to_llama_cpp(write):
    """It shares Granite 4's name, but has no multipliers, and rope for part of a head."""
    with pytest.raises(UnsupportedModelError, match="dimension_count"):
        load_gguf_decoder(write({"rope.dimension_count": 8}, architecture="granitehybrid"), None)


@pytest.mark.parametrize(
    ("architecture", "keys", "tensors", "options"),
    [
        ("olmo3", {}, {}, {}),
        ("qwen3vlmoe", {}, VISION, {}),
        ("qwen3next", {}, {"blk.0.ssm_dt": ONES}, {}),
        ("lfm2", {}, {}, {"backend": "llamacpp"}),
        ("gemma3", GEMMA_1B, {}, {"device": "gpu"}),
        ("mistral3", {}, VISION, {"backend": "llamacpp"}),
    ],
)
def test_no_extra_is_suggested_for_what_only_ollama_reads(
    write, monkeypatch, architecture, keys, tensors, options
):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    with pytest.raises(ModelError, match=f"'{architecture}'.* from Hugging Face.$"):
        load(write(keys, tensors, architecture=architecture), **options)


def test_an_embedder_that_only_ollama_reads_is_refused_by_name(write, tmp_path):
    path = write({"pooling_type": 1}, VISION, architecture="qwen3vl")
    with pytest.raises(ModelError, match="Ollama's own layout of 'qwen3vl'"):
        load_encoder(find_model(str(path)), load_options(tmp_path))

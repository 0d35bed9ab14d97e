"""The verdict on a model of which there is only the config and the size of its weights."""

import json
import subprocess
import sys
import tomllib
from bisect import bisect_left
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from stoker.backends import check_before_download, load_backend, transformers_reach
from stoker.backends.torch.loading import _dtype
from stoker.catalog.tasks import task_of
from stoker.core.errors import ModelError, OutOfMemoryError
from stoker.core.models import ModelSource
from stoker.formats.files import read_json
from tests.support.contract import alone, load_options, mean_kl, random_tokens
from tests.support.encoders import amend_json
from tests.support.models import TINY, reference_logits, write_tiny_model
from tests.support.reference import reference_dir

GB = 10**9
PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
LLAMA = TINY | {"model_type": "llama"}
LARGE = LLAMA | {"intermediate_size": 1_000_000, "num_hidden_layers": 40}
MOE = {"model_type": "olmoe", "architectures": ["OlmoeForCausalLM"], "dtype": "bfloat16"}


def verdict(folder, size, kind="safetensors", **options):
    task = task_of(folder, read_json(folder / "config.json", optional=True))
    source = ModelSource("o/r", folder, kind, "o", 0, int(size), task)
    try:
        check_before_download(source, load_options(folder, **{"memory": 16 * GB} | options))
    except ModelError as error:
        return str(error)
    return "runs"


def quantised(**settings):
    return LLAMA | {"quantization_config": settings}


def naively_quantised(kind):
    groups = {"group_0": {"weights": {"num_bits": 8, "type": kind}}}
    return quantised(
        quant_method="compressed-tensors", format="naive-quantized", config_groups=groups
    )


@pytest.fixture(params=["with the extras", "without"])
def extras(request, monkeypatch):
    if request.param == "without":
        for module in ("torch", "transformers", "accelerate", "llama_cpp"):
            monkeypatch.setitem(sys.modules, module, None)
    return request.param != "without"


def assert_verdict(found, expected, extras):
    """`expected` is "runs", the extra that it needs, or why no extra would help."""
    if expected in ("[torch]", "[gguf]"):
        assert found == "runs" if extras else expected in found
    else:
        assert expected in found
        assert "pip install" not in found


@pytest.mark.parametrize(
    ("config", "size", "options", "expected"),
    [
        (LLAMA, 1, {}, "runs"),
        (LARGE, 15, {}, "runs"),
        (LARGE, 15, {"precision": "full"}, "--memory"),
        (LLAMA, 1, {"context": 4096}, "beyond the 2048 tokens"),
        (LLAMA, 1, {"backend": "llamacpp"}, "cannot read the safetensors format"),
        (LLAMA, 1, {"kind": "pickle"}, "--trust-model-code"),
        (LLAMA, 1, {"kind": "pickle", "trust_model_code": True}, "[torch]"),
        (LLAMA, 20, {"kind": "openvino"}, "--memory"),
        (MOE, 10, {}, "[torch]"),
        (MOE, 61, {}, "at least 57.10 GiB of memory"),
        (MOE, 10, {"precision": "full"}, "--memory"),
        (MOE, 1, {"backend": "native"}, "not one that Stoker implements"),
        (quantised(quant_method="fp8"), 9, {}, "runs"),
        (naively_quantised("float"), 9, {}, "runs"),
        (naively_quantised("int"), 9, {}, "with compressed-tensors"),
        (quantised(quant_method="fp8") | MOE, 9, {}, "[torch]"),
        (quantised(quant_method="mxfp4") | MOE, 9, {}, "--memory"),
        (quantised(quant_method="awq"), 1, {}, "quantised with awq"),
        (quantised(quant_method="compressed-tensors"), 1, {}, "with compressed-tensors"),
        (quantised(load_in_4bit=True), 1, {}, "quantised with bitsandbytes"),
        (quantised(bits=4, group_size=64), 1, {}, "quantised with MLX"),
        ({"model_type": "t5", "architectures": ["T5ForConditionalGeneration"]}, 1, {}, "no causal"),
        ({"model_type": "bert"}, 1, {}, "runs"),
        ({"model_type": "bert"}, 6, {"backend": "openvino"}, "--memory"),
        ({"model_type": "bert", "num_hidden_layers": 1200}, 34, {}, "--memory"),
        ({"model_type": "mpnet", "architectures": ["MPNetModel"]}, 1, {}, "Use an ONNX"),
        ({"model_type": "mpnet", "architectures": ["MPNetModel"]}, 1, {"kind": "onnx"}, "runs"),
        ({"stoker_plugin": "mine"}, 99, {"kind": "plugin"}, "runs"),
    ],
)
def test_an_extra_is_suggested_only_where_it_helps(
    tmp_path, extras, config, size, options, expected
):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_verdict(verdict(tmp_path, size * GB, **options), expected, extras)


@pytest.mark.parametrize(
    ("name", "size", "options", "expected"),
    [
        ("m-Q4_K_M.gguf", 15, {}, "runs"),
        ("m-Q4_K_M.gguf", 5, {"backend": "openvino"}, "runs"),
        ("m-Q4_K_M.gguf", 5, {"backend": "llamacpp"}, "[gguf]"),
        ("m-Q4_K_M.gguf", 5, {"device": "gpu"}, "[gguf]"),
        ("m-Q4_K_M.gguf", 20, {}, "--memory"),
        ("m-f16.iq4_xs.gguf", 20, {}, "--memory"),
        ("m-BF16-00001-of-00002.gguf", 30, {}, "runs"),
        ("m-BF16.gguf", 30, {"backend": "llamacpp"}, "--memory"),
        ("m-BF16.gguf", 30, {"precision": "full"}, "--memory"),
        ("m-F16.gguf", 40, {}, "--memory"),
        ("m-F16.gguf", 40, {}, "--precision int4"),
        ("m-F16.gguf", 70, {}, "--memory"),
        ("m.gguf", 60, {}, "runs"),
        ("m.gguf", 70, {}, "--memory"),
    ],
)
def test_a_gguf_file_is_judged_by_its_name_and_size(
    tmp_path, extras, name, size, options, expected
):
    assert_verdict(verdict(tmp_path / name, size * GB, "gguf", **options), expected, extras)


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [
        ("Qwen2.5-7B", 15.2, "runs"),
        ("Phi-4-mini", 7.7, "runs"),
        ("gemma-3-1b-it", 2, "runs"),
        ("granite-3.3-8b-instruct", 16.3, "runs"),
        ("bge-reranker-v2-m3", 2.3, "runs"),
        ("bge-m3-resaved", 2.3, "runs"),
        ("gemma-2-2b-it", 5.2, "runs"),
        ("gemma-3-multimodal", 54.8, "--precision int4"),
        ("Qwen3-8B-FP8", 9.4, "runs"),
        ("Qwen3-VL-4B-Instruct", 8.9, "runs"),
        ("Qwen3-30B-A3B", 61, "--precision int4"),
        ("Qwen3.5-27B", 55.6, "--precision int4"),
        ("gemma-4-26B-A4B", 51.6, "--precision int4"),
        ("gpt-oss-20b", 13.8, "runs"),
    ],
)
def test_real_configs_on_a_machine_of_32_gb(extras, name, size, expected):
    found = verdict(reference_dir() / "configs" / name, size * GB, memory=24 * GB)
    assert_verdict(found, expected, extras)


@pytest.mark.parametrize("extras", ["without"], indirect=True)
def test_every_reference_config_runs_with_the_default_install(extras):
    folders = sorted((reference_dir() / "configs").iterdir())
    verdicts = {folder.name: verdict(folder, GB, memory=64 * GB) for folder in folders}
    assert len(verdicts) > 25
    assert verdicts == dict.fromkeys(verdicts, "runs")


def test_the_installed_transformers_says_which_types_it_has(tmp_path):
    kinds = {*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, "homemade", "qwen3_vl"}
    for kind in kinds:
        (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
        known = "no causal" not in verdict(tmp_path, 1, backend="torch")
        assert known == (kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES), kind
    assert set(transformers_reach.MULTIMODAL_TYPES) <= set(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)


def test_a_models_own_code_needs_trust(tmp_path):
    config = {"model_type": "homemade", "auto_map": {"AutoModelForCausalLM": "own.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "--trust-model-code" in verdict(tmp_path, 1)
    assert verdict(tmp_path, 1, trust_model_code=True) == "runs"


def test_no_heavy_library_is_imported(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(MOE))
    code = """
import sys, pathlib
from stoker.backends import check_before_download
from stoker.core.models import LoadOptions, ModelSource
here = pathlib.Path()
for kind in ("safetensors", "gguf", "openvino"):
    check_before_download(ModelSource("m", here, kind, "", 0, 1), LoadOptions(here, 1, 2**32))
print({"torch", "transformers", "openvino", "llama_cpp"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"set()\n"


@pytest.mark.parametrize("backend", ["native", "openvino", "torch"])
@pytest.mark.parametrize("precision", ["int8", "full"])
def test_what_is_refused_would_not_have_loaded(tmp_path, backend, precision):
    write_tiny_model(tmp_path, "llama")
    size = (tmp_path / "model.safetensors").stat().st_size
    options = {"backend": backend, "precision": precision}
    enough = bisect_left(
        range(GB),
        True,
        key=lambda memory: verdict(tmp_path, size, memory=memory, **options) == "runs",
    )
    source = ModelSource("m", tmp_path, "safetensors", "", 0, size)
    with pytest.raises(OutOfMemoryError):
        load_backend(source, load_options(tmp_path, memory=enough - 1, **options))


def test_the_torch_extra_is_all_that_fp8_weights_need(tmp_path, monkeypatch):
    model, tokens = write_tiny_model(tmp_path, "qwen3"), random_tokens(20, seed=0)
    weights = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
    for name in [name for name in weights if name.endswith("proj.weight")]:
        weights[name] = (weights[name] * 4).to(torch.float8_e4m3fn)
        weights[f"{name}_scale_inv"] = torch.full([n // 32 for n in weights[name].shape], 0.25)
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    settings = {"quant_method": "fp8", "weight_block_size": [32, 32]}
    amend_json(tmp_path / "config.json", quantization_config=settings, dtype=None)
    source = ModelSource("m", tmp_path, "safetensors", "", 0, 0)
    backend = load_backend(source, load_options(tmp_path, memory=2**30, backend="torch"))
    assert "bfloat16" in backend.fingerprint  # As float32 would crowd this memory.
    assert mean_kl(reference_logits(model, tokens), alone(backend, tokens)) < 0.01

    assert "accelerate" in str(PROJECT["optional-dependencies"]["torch"])
    monkeypatch.setitem(sys.modules, "accelerate", None)
    assert "[torch]" in verdict(tmp_path, 1, backend="torch")


def test_a_multimodal_model_stays_in_the_type_that_its_text_part_names(tmp_path):
    config = transformers.AutoConfig.for_model("gemma3", text_config={"dtype": "bfloat16"})
    assert _dtype(config, 10**9, torch.device("cpu"), load_options(tmp_path)) == torch.bfloat16

"""Weights as training scripts leave them run as they should, and none goes unused in silence."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from stoker.backends import load_backend
from stoker.catalog import find_model
from stoker.core.errors import ModelError
from stoker.core.models import ModelSource
from stoker.models.architectures import describe
from stoker.models.tensors import load_decoder
from tests.support.adapters import write_adapter
from tests.support.contract import alone, load_options, random_tokens
from tests.support.models import TINY, reference_logits, write_tiny_model

TOKENS = random_tokens(12, seed=0)
HEAD, EMBEDDING = "lm_head.weight", "model.embed_tokens.weight"
STALE_INDEX = {"metadata": {}, "weight_map": {HEAD: "model-00001-of-00002.safetensors"}}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tied")
    model = write_tiny_model(folder, "llama", tie_word_embeddings=True, vocab_size=5000)
    return folder, reference_logits(model, TOKENS)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "model")


def logits_of(folder, backend="native"):
    options = load_options(folder.parent / "cache", threads=1, backend=backend, precision="full")
    return alone(load_backend(ModelSource("m", folder, "safetensors", "", 0, 0), options), TOKENS)


def rewrite(folder, change):
    path = folder / "model.safetensors"
    weights = change(safetensors.torch.load(path.read_bytes()))
    safetensors.torch.save_file(weights, path, {"format": "pt"})


def renamed(rename):
    return lambda weights: {rename(name): weight for name, weight in weights.items()}


@pytest.mark.parametrize("backend", ["native", "openvino", "torch"])
def test_a_trained_head_is_used_though_the_config_ties_it(folder, original, backend):
    def train_the_last_row(weights):
        head = weights[EMBEDDING].clone()
        head[-1] *= -3
        return weights | {HEAD: head}

    rewrite(folder, train_the_last_row)
    expected = reference_logits(transformers.AutoModelForCausalLM.from_pretrained(folder), TOKENS)
    assert np.abs(expected - original[1]).max() > 1
    np.testing.assert_allclose(logits_of(folder, backend), expected, atol=2e-4)


def test_a_head_that_is_a_copy_takes_no_memory(folder, caplog):
    untouched = load_decoder(folder, None)[1].parameters
    rewrite(folder, lambda weights: {name: each.bfloat16() for name, each in weights.items()})
    rewrite(folder, lambda weights: weights | {HEAD: weights[EMBEDDING].float()})
    architecture, tensors = load_decoder(folder, None)
    assert (architecture.tied_head, tensors.parameters, caplog.text) == (True, untouched, "")


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"_orig_mod.{name}",
        lambda name: "module._orig_mod." + name.replace(".mlp", "._checkpoint_wrapped_module.mlp"),
        lambda name: f"base_model.model.{name}",
        lambda name: name.removeprefix("model."),
        lambda name: name.replace(EMBEDDING, HEAD),
    ],
    ids=["compiled", "distributed", "peft", "headless", "tied under the head's name"],
)
def test_other_names_for_the_same_tensors(folder, original, rename, backend):
    rewrite(folder, renamed(rename))
    np.testing.assert_allclose(logits_of(folder, backend), original[1], atol=2e-4)


def test_two_names_for_one_tensor_are_refused(folder):
    rewrite(folder, lambda weights: weights | {f"_orig_mod.{EMBEDDING}": -weights[EMBEDDING]})
    with pytest.raises(ModelError, match="which name one tensor"):
        logits_of(folder)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_whole_file_overrides_an_index_and_the_rest_is_named(folder, original, backend, caplog):
    (folder / "model.safetensors.index.json").write_text(json.dumps(STALE_INDEX))
    safetensors.torch.save_file({HEAD: torch.ones(1)}, folder / "model-00002-of-00002.safetensors")
    np.testing.assert_allclose(logits_of(folder, backend), original[1], atol=2e-4)
    assert caplog.text.count("not used: model-00002-of-00002.safetensors") == 1


def test_an_index_of_other_shards_is_named_as_such(folder):
    (folder / "model.safetensors.index.json").write_text(json.dumps(STALE_INDEX))
    (folder / "model.safetensors").rename(folder / "model-00001-of-00001.safetensors")
    with pytest.raises(ModelError, match="The index belongs to other weights"):
        logits_of(folder)


@pytest.mark.parametrize("backend", [None, "openvino", "torch"])
def test_an_adapter_is_never_left_out_in_silence(folder, backend, monkeypatch):
    monkeypatch.setattr(transformers.utils, "is_peft_available", lambda: False)
    (folder / "adapter_model.safetensors").touch()
    with pytest.raises(ModelError, match=r"adapter_model\.safetensors is an adapter.*Move the"):
        logits_of(folder, backend)


def test_a_folder_with_an_adapter_is_listed_as_such_whatever_else_it_has(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    write_adapter(folder, "owner/base")
    with pytest.raises(ModelError, match="is an adapter"):
        find_model(str(folder))
    for name in ("model.safetensors", "config.json"):
        (folder / name).unlink()
        assert find_model(str(folder)).adapter.base == "owner/base"


def test_what_is_left_of_a_merged_adapter_is_mentioned(folder, caplog):
    (folder / "adapter_config.json").write_text("{}")
    load_decoder(folder, None)
    assert "an adapter that is not applied" in caplog.text


@pytest.mark.parametrize(
    "model_type",
    ["llama", "mistral", "qwen2", "qwen3", "gemma3_text", "phi3", "granite", "smollm3"],
)
def test_a_key_that_is_left_out_has_transformers_default(model_type):
    sizes = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
    least = {key: TINY[key] for key in sizes} | {"num_attention_heads": 32}
    least |= {"num_hidden_layers": 30, "use_sliding_window": True}
    filled = transformers.AutoConfig.for_model(model_type, **least).to_dict()
    assert describe(least | {"model_type": model_type}, None) == describe(filled, None)


def test_whole_numbers_may_be_written_as_fractions_or_text():
    config = TINY | {"model_type": "llama"}
    loose = config | {"hidden_size": 64.0, "rms_norm_eps": "1e-5", "rope_theta": None}
    assert repr(describe(loose, None)) == repr(replace(describe(config, None), epsilon=1e-5))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"num_attention_heads": 0}, "num_attention_heads is 0, and should be greater than 0"),
        ({"rope_scaling": {"type": "linear"}}, "lacks 'factor'"),
        ({"rope_scaling": {"type": "linear", "factor": "x"}}, 'rope_scaling: factor is "x"'),
    ],
)
def test_a_wrong_config_names_its_key(changes, message):
    with pytest.raises(ModelError, match=f"config.json: .*{message}"):
        describe(TINY | {"model_type": "llama"} | changes, None)

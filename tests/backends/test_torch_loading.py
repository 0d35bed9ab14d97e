"""Which folders go to PyTorch, which are refused, and what a refusal says."""

import json
import logging
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

from stoker.backends import load_backend
from stoker.core.errors import ModelError, OutOfMemoryError
from stoker.core.extras import install_command
from stoker.core.models import ModelSource
from tests.support.contract import alone, load_options, random_tokens
from tests.support.models import reference_logits, write_tiny_model

TOKENS = random_tokens(20, seed=0)
OWN_CODE = """
import pathlib, transformers

pathlib.Path({mark!r}).touch()

class Config(transformers.GPT2Config):
    model_type = {kind!r}

class Model(transformers.GPT2LMHeadModel):
    config_class = Config
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    return folder, reference_logits(write_tiny_model(folder, "gpt2"), TOKENS)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "model")


@pytest.fixture
def assert_runs(original):
    return lambda backend: np.testing.assert_allclose(
        alone(backend, TOKENS), original[1], atol=1e-4
    )


def load(folder, kind="safetensors", **options):
    source = ModelSource("model", folder, kind, "", 0, 0)
    return load_backend(source, load_options(folder.parent / "cache", threads=1, **options))


def configure(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def weights_of(folder):
    return safetensors.torch.load((folder / "model.safetensors").read_bytes())


def add_own_code(folder, kind, monkeypatch):
    """Returns a file that appears if the code runs."""
    modules, mark = folder.parent / "modules", folder.parent / "ran"
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(modules))
    monkeypatch.syspath_prepend(folder.parent)  # Restores the path, which transformers extends.
    (folder / "own.py").write_text(OWN_CODE.format(mark=str(mark), kind=kind))
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    configure(folder, model_type=kind, auto_map=classes)
    return mark


def test_an_architecture_that_openvino_lacks_goes_to_pytorch(folder, assert_runs, caplog):
    with caplog.at_level(logging.INFO, "stoker"):
        assert_runs(load(folder))
    assert "It runs on PyTorch instead." in caplog.text
    with pytest.raises(ModelError, match="'gpt2' is not one that Stoker implements"):
        load(folder, backend="openvino")


def test_pytorch_can_be_chosen_for_one_that_openvino_has(tmp_path):
    model = write_tiny_model(tmp_path / "model", "llama", shard_size="100KB")
    backend = load(tmp_path / "model", backend="torch")
    assert torch.__version__ in backend.fingerprint
    np.testing.assert_allclose(alone(backend, TOKENS), reference_logits(model, TOKENS), atol=1e-4)


@pytest.mark.parametrize("module", ["torch", "transformers"])
@pytest.mark.parametrize("backend", [None, "torch"])
def test_a_missing_extra_gives_the_install_command(folder, monkeypatch, module, backend):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModelError) as caught:
        load(folder, backend=backend)
    assert str(caught.value).endswith(install_command("torch"))
    assert "-m pip install" in str(caught.value)
    assert "[torch]" in str(caught.value)


def test_pickled_weights_need_trust(folder, assert_runs):
    torch.save(weights_of(folder), folder / "pytorch_model.bin")
    assert_runs(load(folder))  # Beside safetensors, they are not read.
    (folder / "model.safetensors").unlink()
    with pytest.raises(ModelError, match=r"pickled.*--trust-model-code"):
        load(folder, "pickle")
    assert_runs(load(folder, "pickle", trust_model_code=True))


def test_an_index_of_safetensors_cannot_name_a_pickle(folder):
    weights = weights_of(folder)
    torch.save(weights, folder / "part.bin")
    index = {"metadata": {}, "weight_map": dict.fromkeys(weights, "part.bin")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "model.safetensors").unlink()
    with pytest.raises(ModelError, match="--trust-model-code"):
        load(folder)


def test_a_config_cannot_name_other_weights(folder, assert_runs):
    zeros = {name: torch.zeros_like(weight) for name, weight in weights_of(folder).items()}
    torch.save(zeros, folder / "part.bin")
    index = {"metadata": {}, "weight_map": dict.fromkeys(zeros, "part.bin")}
    (folder / "other.safetensors.index.json").write_text(json.dumps(index))
    configure(folder, transformers_weights="other.safetensors.index.json")
    assert_runs(load(folder))


def test_a_models_own_code_needs_trust(folder, assert_runs, monkeypatch):
    mark = add_own_code(folder, "homemade", monkeypatch)
    with pytest.raises(ModelError, match=r"Python of its own.*--trust-model-code"):
        load(folder)
    assert not mark.exists()
    assert_runs(load(folder, trust_model_code=True))
    assert mark.exists()


def test_without_trust_transformers_stands_in_if_it_can(folder, assert_runs, monkeypatch, caplog):
    mark = add_own_code(folder, "gpt2", monkeypatch)
    with caplog.at_level(logging.INFO, "stoker"):
        assert_runs(load(folder))
    assert not mark.exists()
    assert "--trust-model-code" in caplog.text


def test_kernels_from_the_hub_are_out_of_reach():
    code = "import stoker.backends.torch, transformers as t; print(t.utils.is_kernels_available())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_attention_kernel_it_was_trained_with_is_not_needed(folder, assert_runs):
    configure(folder, attn_implementation="flash_attention_2")
    assert_runs(load(folder))


@pytest.mark.parametrize("device", ["cuda:99", "meta", "toaster"])
def test_an_absent_device_is_an_error(folder, device):
    with pytest.raises(ModelError, match=f"cannot use the device '{device}'.*--device"):
        load(folder, backend="torch", device=device)


def test_gpu_means_whichever_there_is_and_never_the_processor(folder):
    if torch.accelerator.is_available():
        assert "cpu')" not in load(folder, backend="torch", device="GPU").fingerprint
    else:
        with pytest.raises(ModelError, match="cannot use the device 'GPU'"):
            load(folder, backend="torch", device="GPU")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_layer": 3}, r"These are missing: transformer\.h\.2\."),
        ({"n_inner": 32}, r"These have the wrong shape: transformer\.h\.0\.mlp"),
        ({"model_type": "homemade"}, "no causal language model of the type 'homemade'"),
        ({"n_head": "four"}, "transformers cannot load.*n_head"),
    ],
)
def test_a_config_that_does_not_fit_is_explained(folder, settings, message):
    configure(folder, **settings)
    with pytest.raises(ModelError, match=message):
        load(folder)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1000], "damaged or cut short"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_damaged_weights_are_explained(folder, damage, message):
    path = folder / "model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ModelError, match=message):
        load(folder)


def test_a_model_that_looks_ahead_is_refused(tmp_path):
    write_tiny_model(tmp_path / "model", "bert")
    with pytest.raises(ModelError, match="must be a causal model"):
        load(tmp_path / "model")


def test_weights_that_cannot_fit_are_refused_unread(folder):
    configure(folder, n_embd=8192, n_layer=100)
    with pytest.raises(OutOfMemoryError, match=r"It needs 30\d\.\d\d GiB"):
        load(folder)


def test_the_fingerprint_follows_the_weights(folder):
    before = load(folder).fingerprint
    doubled = {name: 2 * weight for name, weight in weights_of(folder).items()}
    safetensors.torch.save_file(doubled, folder / "model.safetensors")
    assert load(folder).fingerprint != before

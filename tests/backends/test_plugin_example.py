"""The hybrid Mamba-MoE model under examples/, trained for a moment and then served."""

import importlib
import os
import shutil
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tokenizers
import torch

from stoker.backends.plugin import load_plugin
from stoker.core.errors import ModelError
from tests.support.contract import BackendContract, load_options
from tests.support.plugins import write_distribution
from tests.support.server import Server

EXAMPLE = Path(__file__).parents[2] / "examples" / "hybrid_model"
TEXT = "Coal feeds the fire, the fire boils the water, and steam turns the wheel. " * 8


@pytest.fixture(scope="module")
def module_path(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    write_distribution(site, "hybrid_model", project["entry-points"]["stoker.models"])
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(site)
        monkeypatch.syspath_prepend(EXAMPLE)
        yield f"{site}{os.pathsep}{EXAMPLE}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, module_path):
    folder = tmp_path_factory.mktemp("models") / "hybrid"
    importlib.import_module("hybrid_model.train").train(TEXT, folder, steps=5)
    return folder


class TestContract(BackendContract):
    @pytest.fixture(scope="class")
    @classmethod
    def load(cls, folder):
        return lambda **more: load_plugin(folder, load_options(folder.parent, threads=1, **more))


@torch.no_grad()
def greedy(folder, prompt, count):
    """Reads the whole sequence for each token, so no state is involved."""
    model = importlib.import_module("hybrid_model.checkpoint").load_checkpoint(folder)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens, logprobs = tokenizer.encode(prompt).ids, []
    for _ in range(count):
        logprob, token = model(torch.tensor([tokens]))[0][0, -1].log_softmax(-1).max(-1)
        tokens.append(token.item())
        logprobs.append(logprob.item())
    return tokenizer.decode(tokens[-count:]), pytest.approx(logprobs, abs=1e-4)


def test_it_is_served(tmp_path, folder, module_path):
    prompts = [TEXT[:300], TEXT[20:420], "Coal"]
    with Server(tmp_path, folder, "--threads", "1", PYTHONPATH=module_path) as server:

        def complete(prompt):
            options = {"temperature": 0, "max_tokens": 8, "logprobs": 0}
            return server.ask("/v1/completions", prompt=prompt, **options)["choices"][0]

        with ThreadPoolExecutor(len(prompts)) as pool:
            choices = list(pool.map(complete, prompts))
        request = {"messages": [{"role": "user", "content": TEXT[:60]}], "max_tokens": 4}
        usages = [server.ask("/v1/chat/completions", **request)["usage"] for _ in range(2)]
    for prompt, choice in zip(prompts, choices, strict=True):
        assert (choice["text"], choice["logprobs"]["token_logprobs"]) == greedy(folder, prompt, 8)
    assert usages[1]["prompt_tokens_details"]["cached_tokens"] > 60
    assert "one at a time" not in server.log


def test_an_absent_device_is_an_error(folder):
    with pytest.raises(ModelError, match=r"(?i)'hybrid'.*failed.*cuda"):
        load_plugin(folder, load_options(folder.parent, threads=1, device="cuda:99"))


def test_missing_weights_are_named(folder, tmp_path):
    shutil.copyfile(folder / "config.json", tmp_path / "config.json")
    with pytest.raises(ModelError, match=r"weights\.safetensors"):
        load_plugin(tmp_path, load_options(tmp_path, threads=1))

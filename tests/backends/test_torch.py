"""Each kind of cache gives the logits that transformers gives with none."""

from functools import partial

import numpy as np
import pytest
import torch

from stoker.backends.torch import load_transformers
from stoker.backends.torch.module import Module
from stoker.core.backend import Chunk
from tests.support.contract import (
    BackendContract,
    feed,
    load_options,
    mean_kl,
    random_tokens,
    resumes_anywhere,
)
from tests.support.models import reference_logits, write_tiny_model
from tests.support.torch_models import FAMILIES

OTHER_FAMILIES = {
    "bloom": {},
    "gemma2": {"sliding_window": 20, "head_dim": 16},
    "mamba2": {"num_heads": 8, "head_dim": 16, "n_groups": 1, "state_size": 8, "chunk_size": 32},
    "mixtral": {"num_local_experts": 4},
    "openai-gpt": {},  # It has no cache.
    "rwkv": {},  # Its cache is a list of tensors.
}


def load_folder(folder, **options):
    return load_transformers(folder, load_options(folder / "cache", threads=1, **options))


class TestContract(BackendContract):
    @pytest.fixture(scope="class", params=FAMILIES)
    @classmethod
    def load(cls, request, tmp_path_factory):
        folder = tmp_path_factory.mktemp(request.param)
        write_tiny_model(folder, request.param, **FAMILIES[request.param])
        return partial(load_folder, folder)


def assert_matches(backend, model, lengths):
    """Prompts in chunks, then all sequences side by side, a token at a time."""
    texts = [random_tokens(length, seed=length) for length in lengths]
    expected = [reference_logits(model, tokens) for tokens in texts]
    handles = [backend.create() for _ in texts]
    for handle, tokens, rows in zip(handles, texts, expected, strict=True):
        np.testing.assert_allclose(feed(backend, handle, tokens[:-4], 29), rows[:-4], atol=1e-4)
    for at in range(-4, 0):
        chunks = [Chunk(each, [tokens[at]], 1) for each, tokens in zip(handles, texts, strict=True)]
        wanted = [rows[at] for rows in expected]
        np.testing.assert_allclose(backend.forward(chunks), wanted, atol=1e-4)


@pytest.mark.parametrize(("family", "config"), (FAMILIES | OTHER_FAMILIES).items())
def test_logits_equal_those_of_transformers(tmp_path, family, config):
    model = write_tiny_model(tmp_path, family, **config)
    assert_matches(load_folder(tmp_path), model, lengths=(70, 9, 330, 31))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_chunk_takes_one_pass_and_so_does_a_batch(tmp_path, family):
    """A failed probe still gives right answers, so nothing else would notice one."""
    write_tiny_model(tmp_path, family, **FAMILIES[family])
    backend = load_folder(tmp_path)
    assert resumes_anywhere(backend) == (family == "gpt2")
    assert bool(backend.limits.max_draft_tokens) == (family in ("gpt2", "mamba"))
    assert backend.fingerprint
    handles, passes = [backend.create() for _ in range(3)], []
    backend.forward([Chunk(handle, [5, 6], 0) for handle in handles])

    def count(module, inputs):
        if isinstance(module, torch.nn.Embedding) and module.num_embeddings == 512:
            passes.append(tuple(inputs[0].shape))

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        backend.forward([Chunk(handles[0], random_tokens(20, seed=0), 1)])
        backend.forward([Chunk(handle, [7], 1) for handle in handles])
    assert passes == [(1, 20), (3, 1)]


def test_a_scan_that_cannot_resume_is_given_one_token_at_a_time(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Module, "scanning_step", Module.step)
    model = write_tiny_model(tmp_path, "jamba", **FAMILIES["jamba"])
    assert_matches(load_folder(tmp_path), model, lengths=(70, 9))
    assert "one at a time" in caplog.text


def test_short_of_memory_it_runs_at_16_bits_and_chunks_still_start_from_the_state(tmp_path):
    model = write_tiny_model(tmp_path, "mamba", **FAMILIES["mamba"])
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith(("A_log", "dt_proj.bias")):
                parameter.fill_(-6)  # A long memory, which a short probe barely fills.
    model.to(torch.bfloat16).save_pretrained(tmp_path)
    tokens = random_tokens(200, seed=0)
    assert "float32" in load_folder(tmp_path).fingerprint
    backend = load_folder(tmp_path, memory=2**30)
    assert "bfloat16" in backend.fingerprint
    chunked = feed(backend, backend.create(), tokens, 50)
    assert mean_kl(reference_logits(model.float(), tokens), chunked) < 5e-4

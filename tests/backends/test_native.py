import gc
import logging
import sys
from dataclasses import replace
from functools import cache, partial

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.backends import describe_backend, load_backend
from stoker.backends.native import library, load_safetensors
from stoker.backends.native.ggml_blocks import BLOCK_TYPES
from stoker.catalog import find_model
from stoker.core.backend import Chunk
from stoker.core.errors import ModelError
from tests.support.architectures import CASES, HYBRID
from tests.support.blocks import write_block_model
from tests.support.contract import (
    BackendContract,
    alone,
    feed,
    load_options,
    mean_kl,
    random_tokens,
)
from tests.support.models import reference_logits, write_byte_tokenizer, write_tiny_model
from tests.support.server import wait_until

# It has biased keys, a layer with a window and one without, and nothing but padded sizes.
QWEN2 = {"hidden_size": 120, "intermediate_size": 100, "num_attention_heads": 6}
QWEN2 |= {"use_sliding_window": True, "sliding_window": 300, "max_window_layers": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen2")
    write_tiny_model(folder, "qwen2", **QWEN2)
    write_byte_tokenizer(folder)
    return folder


def load(folder, **options):
    return load_safetensors(folder, load_options(folder / "cache", **options))


class TestContract(BackendContract):
    tolerance = 0

    @pytest.fixture(scope="class", params=["int8", "full"])
    @classmethod
    def load(cls, folder, request):
        return partial(load, folder, precision=request.param, resumes_anywhere=True)


@pytest.fixture(scope="module")
def case_folder(tmp_path_factory):
    @cache
    def write(case):
        folder, (model_type, config) = tmp_path_factory.mktemp(case), CASES[case]
        write_tiny_model(folder, model_type, **config)
        write_byte_tokenizer(folder)
        return folder

    return write


class TestContractWithWindows(BackendContract):
    tolerance, state_tokens, tight_capacity = 0, 256, 640

    @pytest.fixture(scope="class")
    @classmethod
    def load(cls, case_folder):
        return partial(load, case_folder("gpt-oss"), batch_tokens=128)


class TestContractWithRecurrentState(BackendContract):
    tolerance, state_tokens, tight_capacity = 0, 320, 800

    @pytest.fixture(scope="class")
    @classmethod
    def load(cls, case_folder):
        return partial(load, case_folder("qwen3.5-moe"))


class Sequences:
    """Random calls on a back end. Every logit must be that of its text read alone, to the bit."""

    def __init__(self, backend, reference, random):
        self.backend, self.reference, self.random = backend, reference, random
        self.texts = {backend.create(): []}

    def pick(self):
        handle = list(self.texts)[self.random.integers(len(self.texts))]
        return handle, self.texts[handle]

    def forward(self):
        chunks = []
        for handle in self.random.permutation(list(self.texts))[:3].tolist():
            count = int(self.random.choice([1, 1, 2, 7, 33, 85]))
            tokens = self.random.integers(0, 512, count).tolist()
            self.texts[handle] += tokens
            drafts = int(self.random.integers(min(count, 16))) * int(self.random.integers(2))
            chunks.append(Chunk(handle, tokens, int(self.random.integers(count + 1)), drafts))
        whole = [alone(self.reference, self.texts[chunk.handle]) for chunk in chunks]
        expected = [
            rows[len(rows) - chunk.logit_count :] for rows, chunk in zip(whole, chunks, strict=True)
        ]
        np.testing.assert_array_equal(self.backend.forward(chunks), np.concatenate(expected))

    def resume_point(self, handle):
        position = len(self.texts[handle]) - int(self.random.choice([0, 1, 3, 20, 50]))
        return self.backend.resume_point(handle, max(position, 0))

    def fork(self):
        handle, text = self.pick()
        if length := self.resume_point(handle):
            self.texts[self.backend.fork(handle, length)] = text[:length]

    def truncate(self):
        handle, text = self.pick()
        if length := self.resume_point(handle):
            del text[length:]
            self.backend.truncate(handle, length)

    def restore(self):
        """From the other instance, as after a restart."""
        _, text = self.pick()
        source, handle, length = self.reference.create(), self.backend.create(), 0
        if text:
            feed(self.reference, source, text)
        for segment in self.reference.segments(source, 0, len(text)):
            assert self.backend.restore(handle, segment, self.reference.export(source, segment))
            length = segment.end
        self.reference.free(source)
        self.texts[handle] = text[:length]


@pytest.mark.parametrize(
    "weights",
    ["int8", "full", "blocks", *HYBRID, "mistral", "gpt-oss", "gemma4-small", "gemma4-moe"],
)
def test_logits_have_the_same_bits_however_they_are_reached(folder, case_folder, tmp_path, weights):
    path, precision = folder, weights
    if weights == "blocks":
        path, precision = write_block_model(tmp_path / "m.gguf", list(BLOCK_TYPES)), "int8"
    elif weights in CASES:
        path, precision = case_folder(weights), "int8"
    options = partial(load_options, tmp_path, precision=precision)
    reference, *backends = (
        load_backend(find_model(str(path)), options(threads=threads)) for threads in (1, 2, 7)
    )
    calls = st.sampled_from(["forward", "forward", "fork", "truncate", "restore"])

    @settings(max_examples=8 if weights in CASES else 25)
    @given(
        st.sampled_from(backends), st.integers(0, 2**32), st.lists(calls, min_size=8, max_size=14)
    )
    def check(backend, seed, names):
        sequences = Sequences(backend, reference, np.random.default_rng(seed))
        for name in ["forward"] * (seed % 3 * 8) + names + ["forward"]:
            getattr(sequences, name)()
        for handle in sequences.texts:
            backend.free(handle)
        assert backend.free_tokens() == backend.limits.capacity

    check()


@pytest.mark.parametrize("case", HYBRID)
def test_accepted_drafts_are_not_computed_again(case_folder, case):
    backend, tokens = load(case_folder(case)), random_tokens(40, seed=0)
    expected = alone(backend, tokens)
    for accepted in range(6):
        feed(backend, handle := backend.create(), tokens[:20])
        draft = tokens[21 : 21 + accepted] + [2] * (5 - accepted)
        backend.forward([Chunk(handle, [tokens[20], *draft], 6, 5)])
        end = 21 + accepted
        assert backend.resume_point(handle, end) == end
        backend.truncate(handle, end)
        np.testing.assert_array_equal(feed(backend, handle, tokens[end:]), expected[end:])


def test_a_window_holds_only_its_own_pages_and_a_checkpoints(case_folder):
    backend, tokens = load(case_folder("gemma3")), random_tokens(1600, seed=0)
    [window] = (pool for pool in backend.pools if not pool.keeps_all)
    feed(backend, handle := backend.create(), tokens[:640])
    checkpoint = backend.fork(handle, 640)
    expected = feed(backend, handle, tokens[640:])
    assert window.used == 4  # A window of 40 tokens lies on two pages.
    assert window.committed <= 4 + 256 // 32
    assert backend.resume_point(handle, 640) == 0
    np.testing.assert_array_equal(feed(backend, checkpoint, tokens[640:]), expected)


@pytest.mark.parametrize("case", ["gemma4-moe", "granite4", "mistral"])
def test_pools_together_commit_no_more_than_the_capacity(case_folder, case):
    backend = load(case_folder(case), context=1024, kv_cache_bytes=2**20)
    expected, kept = alone(backend, text := random_tokens(60, seed=0)), []
    for length in (50, 1024, 50):  # Many short sequences fill other pools than a long one does.
        handles = [backend.create()]
        while backend.tokens_to_append(handles[-1], 50) <= backend.free_tokens():
            backend.forward([Chunk(handles[-1], text[:50], 0)])
            if backend.length(handles[-1]) + 50 > length:
                handles.append(backend.create())
            assert sum(pool.committed * pool.page_bytes for pool in backend.pools) <= 1.02 * 2**20
        if length == 50:
            kept.append(handles.pop(-2))
        for handle in handles:
            backend.free(handle)
    for handle in kept:
        np.testing.assert_array_equal(feed(backend, handle, text[50:]), expected[50:])


def test_large_key_biases_cost_no_accuracy(tmp_path):
    """Qwen2.5 has such biases, of some hundreds, in the channels that turn slowest."""
    rope = {"rope_type": "default", "rope_theta": 1e6}
    model = write_tiny_model(tmp_path, "qwen2", hidden_size=256, rope_parameters=rope)
    tokens = random_tokens(1500, seed=0)

    def divergence(name):
        model.save_pretrained(tmp_path / name)
        return mean_kl(reference_logits(model, tokens), alone(load(tmp_path / name), tokens))

    ordinary = divergence("ordinary")
    with torch.no_grad():
        for layer in model.model.layers:
            bias = layer.self_attn.k_proj.bias.view(2, 2, 32)[..., -6:]
            bias += 300 * torch.randn_like(bias)
    assert divergence("biased") < 1.5 * ordinary


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, 3e38])
def test_a_wild_weight_shows_in_the_logits(tmp_path, precision, value):
    model = write_tiny_model(tmp_path, "llama")
    with torch.no_grad():
        model.model.layers[0].mlp.up_proj.weight[3, 5] = value
    model.save_pretrained(tmp_path)
    assert np.isnan(alone(load(tmp_path, precision=precision), random_tokens(3, seed=0))).all()


@pytest.mark.parametrize("precision", ["int8", "int4", "full"])
def test_a_sequence_that_turns_to_nan_harms_no_other(tmp_path, precision):
    model = write_tiny_model(
        tmp_path, "llama", num_attention_heads=1, num_key_value_heads=1, head_dim=20
    )
    with torch.no_grad():
        model.model.embed_tokens.weight[300, 5] = torch.nan
    model.save_pretrained(tmp_path)
    backend, tokens = load(tmp_path, precision=precision), random_tokens(20, seed=0)
    expected = alone(backend, tokens)
    assert np.isfinite(expected).all()
    assert np.isnan(alone(backend, [300, *tokens, *tokens])).all()
    np.testing.assert_array_equal(alone(backend, tokens), expected)


@pytest.mark.parametrize("token", [-1, 512])
def test_a_token_outside_the_vocabulary_is_refused(folder, token):
    with pytest.raises(ValueError, match="token id"):
        alone(load(folder), [token])


def test_threads_sleep_when_idle_and_end_with_their_model(folder):
    def thread_ids():
        return {thread.id for thread in psutil.Process().threads()}

    load(folder)  # Any thread that a library starts for itself is there now.
    before = thread_ids()
    backend = load(folder, threads=4)
    helpers = thread_ids() - before
    assert len(helpers) == 3
    alone(backend, random_tokens(100, seed=0))
    wait_until(lambda: all(psutil.Process(each).status() == "sleeping" for each in helpers))
    del backend
    gc.collect()
    wait_until(lambda: not helpers & thread_ids())


def test_the_context_does_not_multiply_cached_weights(tmp_path):
    write_tiny_model(tmp_path, "llama")
    fingerprint = load(tmp_path).fingerprint
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace("2048", "4096"))
    assert load(tmp_path).fingerprint == fingerprint
    assert len(list(tmp_path.rglob("*.native"))) == 1


def test_mlock_locks_the_weights_or_says_why_not(folder, caplog):
    def locked():
        with open("/proc/self/status") as status:  # noqa: PTH123
            return next(int(line.split()[1]) for line in status if line.startswith("VmLck"))

    before, backend = locked(), load(folder, mlock=True)
    assert (locked() > before) != ("ulimit -l" in caplog.text)
    del backend


class TestChoosing:
    @pytest.fixture(scope="class")
    @classmethod
    def source(cls, tiny_folder):
        return find_model(str(tiny_folder))

    @pytest.fixture
    def options(self, tmp_path):
        return load_options(tmp_path)

    @pytest.fixture(params=[("library_name", "ops.h"), ("sources_hash", "other sources")])
    def broken_library(self, request, monkeypatch):
        """What the reason must mention."""
        function, reason = request.param
        monkeypatch.setattr(library, function, lambda: reason)
        library._library.cache_clear()
        yield reason
        library._library.cache_clear()

    def test_it_is_the_default_and_needs_no_openvino(self, source, options, monkeypatch):
        monkeypatch.setitem(sys.modules, "openvino", None)
        assert load_backend(source, options).fingerprint.startswith("native")
        assert (
            describe_backend(source, options).removeprefix("native, ") in library.INSTRUCTION_SETS
        )
        with pytest.raises(ModelError, match="needs OpenVINO"):
            load_backend(source, replace(options, backend="openvino"))

    def test_openvino_can_be_asked_for(self, source, options):
        backend = load_backend(source, replace(options, backend="openvino"))
        assert backend.fingerprint.startswith("paged")

    def test_another_device_is_left_to_openvino(self, source, options):
        with pytest.raises(ModelError, match="OpenVINO finds no device 'abacus'"):
            load_backend(source, replace(options, device="abacus"))
        with pytest.raises(ModelError, match="native back end has no device 'gpu'"):
            load_backend(source, replace(options, device="gpu", backend="native"))

    def test_a_library_that_does_not_load_is_explained(
        self, source, options, broken_library, caplog
    ):
        with caplog.at_level(logging.WARNING, "stoker"):
            assert load_backend(source, options).fingerprint.startswith("paged")
        assert "kernels do not load" in caplog.text
        assert broken_library in caplog.text
        assert "It runs on OpenVINO instead." in caplog.text
        with pytest.raises(ModelError, match="kernels do not load"):
            load_backend(source, replace(options, backend="native"))

"""Where paged attention does not compile, plain attention gives the same answers."""

from functools import partial

import numpy as np
import openvino as ov
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.backends.openvino import load_safetensors
from stoker.core.errors import ModelError
from tests.support.contract import (
    BackendContract,
    feed,
    load_options,
    random_tokens,
    resumes_anywhere,
)
from tests.support.exported import without_paged_attention
from tests.support.models import reference_logits, write_tiny_model

WINDOWED = {
    "head_dim": 32,
    "sliding_window": 40,
    "layer_types": ["sliding_attention", "full_attention"],
    "query_pre_attn_scalar": 24,
}


def load_plain(folder, **options):
    with without_paged_attention():
        return load_safetensors(folder, load_options(folder / "cache", **options))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    write_tiny_model(folder, "llama")
    return folder


class TestFullPrecision(BackendContract):
    @pytest.fixture(scope="class")
    @classmethod
    def load(cls, folder):
        return partial(load_plain, folder, precision="full")


class TestInt8(BackendContract):
    tolerance = 2e-3

    @pytest.fixture(scope="class")
    @classmethod
    def load(cls, folder):
        return partial(load_plain, folder)


@pytest.mark.parametrize(
    ("model_type", "config"), [("llama", {"num_key_value_heads": 4}), ("gemma3_text", WINDOWED)]
)
def test_logits_match_transformers_however_a_text_is_cut_and_forked(tmp_path, model_type, config):
    tokens = random_tokens(150, seed=1)
    expected = reference_logits(write_tiny_model(tmp_path, model_type, **config), tokens)
    backend = load_plain(tmp_path, precision="full")

    @settings(max_examples=12)
    @given(st.lists(st.tuples(st.just(1) | st.integers(2, 50), st.booleans()), max_size=3))
    def check(steps):
        handle, start = backend.create(), 0
        for count, forks in [*steps, (len(tokens), False)]:
            if part := tokens[start : start + count]:
                logits = feed(backend, handle, part)
                np.testing.assert_allclose(logits, expected[start : start + count], atol=2e-4)
                start += len(part)
            if forks:
                source, handle = handle, backend.fork(handle, start)
                backend.free(source)
        backend.free(handle)

    check()


def test_the_fallback_is_announced_with_its_reason_and_shares_no_saved_state(folder, caplog):
    paged = load_safetensors(folder, load_options(folder / "cache", device="cpu"))
    assert "plain attention" not in caplog.text
    assert load_plain(folder).fingerprint != paged.fingerprint
    assert "(No kernel for PagedAttentionExtension). Falling back to plain attention" in caplog.text


def test_a_model_that_compiles_in_neither_form_is_refused(folder, monkeypatch):
    def fail(*_):
        raise RuntimeError("Exception from src/inference/src/cpp/core.cpp:120:\nOut of memory\n")

    monkeypatch.setattr(ov.Core, "compile_model", fail)
    with pytest.raises(ModelError, match=r"cannot run this model on CPU: Out of memory\.$"):
        load_safetensors(folder, load_options(folder / "cache"))


def test_an_absent_device_is_an_error_that_lists_those_present(folder):
    with pytest.raises(ModelError, match=r"no device 'GPU\.7' on this machine, only CPU"):
        load_safetensors(folder, load_options(folder / "cache", device="GPU.7"))


@pytest.mark.parametrize("present", [["CPU", "GPU"], ["CPU", "GPU.0", "GPU.1"]])
def test_another_device_is_passed_on_and_gets_plain_attention(folder, monkeypatch, present):
    asked, compile_model = [], ov.Core.compile_model

    def compile_for_cpu(core, graph, device, properties):
        asked.append((device, properties))
        return compile_model(core, graph, "CPU", properties)

    monkeypatch.setattr(ov.Core, "available_devices", present)
    monkeypatch.setattr(ov.Core, "compile_model", compile_for_cpu)
    backend = load_safetensors(folder, load_options(folder / "cache", device="gpu"))
    assert asked == [("GPU", {"INFERENCE_PRECISION_HINT": "f32"})]
    assert not resumes_anywhere(backend)
    assert not backend.limits.max_growth


def test_mlock_is_not_ignored_in_silence(folder, caplog):
    load_safetensors(folder, load_options(folder / "cache", mlock=True))
    assert "mlock has no effect" in caplog.text

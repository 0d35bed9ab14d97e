import subprocess
import sys
from pydoc_data.topics import topics

import numpy as np
import pytest

from stoker.backends.openvino import load_safetensors
from stoker.core.errors import ModelError
from tests.support.contract import BackendContract, alone, load_options, mean_kl, random_tokens
from tests.support.models import reference_logits, smol_folder, write_tiny_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    write_tiny_model(folder, "llama")
    return folder


class TestFullPrecision(BackendContract):
    @pytest.fixture(scope="class")
    @classmethod
    def load(cls, folder):
        return lambda: load_safetensors(folder, load_options(folder / "cache", precision="full"))


class TestInt8(BackendContract):
    tolerance = 2e-3

    @pytest.fixture(scope="class")
    @classmethod
    def load(cls, folder):
        return lambda: load_safetensors(folder, load_options(folder / "cache"))


@pytest.fixture(scope="module")
def prose_and_its_logits():
    import transformers

    text = " ".join(topics["objects"].split())
    tokens = transformers.AutoTokenizer.from_pretrained(smol_folder()).encode(text)[:256]
    model = transformers.AutoModelForCausalLM.from_pretrained(smol_folder(), dtype="float32")
    return tokens, reference_logits(model, tokens)


def test_int8_stays_close_to_float32_on_a_real_model(prose_and_its_logits, tmp_path):
    tokens, expected = prose_and_its_logits
    backend = load_safetensors(smol_folder(), load_options(tmp_path))
    assert mean_kl(expected, alone(backend, tokens)) < 0.03


def logits_of(folder, cache):
    return alone(load_safetensors(folder, load_options(cache)), random_tokens(10, seed=0))


def test_quantised_weights_are_cached_once(folder, tmp_path):
    first = logits_of(folder, tmp_path)
    [cached] = tmp_path.rglob("*.*")
    written = cached.stat().st_mtime_ns
    np.testing.assert_array_equal(logits_of(folder, tmp_path), first)
    assert cached.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda _: b"", lambda data: bytes(999) + data[999:]]
)
def test_damaged_cached_weights_are_made_again(folder, tmp_path, damage):
    first = logits_of(folder, tmp_path)
    [cached] = tmp_path.rglob("*.*")
    whole = cached.read_bytes()
    cached.unlink()
    cached.write_bytes(damage(whole))
    np.testing.assert_array_equal(logits_of(folder, tmp_path), first)
    assert cached.read_bytes() == whole


def test_a_cache_that_cannot_be_written_only_costs_time(folder, tmp_path, caplog):
    (tmp_path / "file").touch()
    np.testing.assert_array_equal(logits_of(folder, tmp_path / "file"), logits_of(folder, tmp_path))
    assert "--cache-dir" in caplog.text


def test_truncated_weights_are_named(tmp_path):
    write_tiny_model(tmp_path, "llama")
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1000])
    with pytest.raises(ModelError, match=r"model\.safetensors is damaged or cut short"):
        logits_of(tmp_path, tmp_path)


def test_the_context_shrinks_to_fit_memory_unless_it_was_asked_for(folder):
    roomy = load_safetensors(folder, load_options(folder / "cache")).limits
    assert roomy.context == 2048
    token_bytes = 2 * 2 * 2 * 16  # layers, key and value, heads, channels; scales come on top
    tight = roomy.memory - (roomy.capacity - 1024) * token_bytes * 11 // 8
    limits = load_safetensors(folder, load_options(folder / "cache", memory=tight)).limits
    assert 512 <= limits.context < 2048
    with pytest.raises(ModelError, match="--context"):
        load_safetensors(folder, load_options(folder / "cache", memory=tight, context=2048))


def test_importing_openvino_starts_no_telemetry():
    code = "import sys, stoker.backends.openvino; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "openvino._pyopenvino" in modules
    assert "openvino_telemetry." not in modules

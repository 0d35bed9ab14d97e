"""Quantising safetensors, and the cache that keeps the result."""

from pydoc_data.topics import topics

import numpy as np
import pytest

from stoker.backends import native, openvino
from stoker.core.errors import ModelError
from tests.support.contract import alone, load_options, mean_kl, random_tokens
from tests.support.models import reference_logits, smol_folder, write_tiny_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    write_tiny_model(folder, "llama")
    return folder


@pytest.fixture(scope="module")
def prose_and_its_logits():
    import transformers

    text = " ".join(topics["objects"].split())
    tokens = transformers.AutoTokenizer.from_pretrained(smol_folder()).encode(text)[:256]
    model = transformers.AutoModelForCausalLM.from_pretrained(smol_folder(), dtype="float32")
    return tokens, reference_logits(model, tokens)


@pytest.mark.parametrize(("package", "limit"), [(native, 0.008), (openvino, 0.03)])
def test_int8_stays_close_to_float32_on_a_real_model(
    package, limit, prose_and_its_logits, tmp_path
):
    tokens, expected = prose_and_its_logits
    backend = package.load_safetensors(smol_folder(), load_options(tmp_path))
    assert mean_kl(expected, alone(backend, tokens)) < limit


@pytest.fixture(params=[native, openvino], ids=["native", "openvino"])
def logits_of(request):
    def run(folder, cache, **options):
        backend = request.param.load_safetensors(folder, load_options(cache, **options))
        return alone(backend, random_tokens(10, seed=0))

    return run


def test_quantised_weights_are_cached_once(logits_of, folder, tmp_path):
    first = logits_of(folder, tmp_path)
    [cached] = tmp_path.rglob("*.*")
    written = cached.stat().st_mtime_ns
    np.testing.assert_array_equal(logits_of(folder, tmp_path), first)
    assert cached.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda _: b"", lambda data: bytes(999) + data[999:]]
)
def test_damaged_cached_weights_are_made_again(logits_of, folder, tmp_path, damage):
    first = logits_of(folder, tmp_path)
    [cached] = tmp_path.rglob("*.*")
    whole = cached.read_bytes()
    cached.unlink()
    cached.write_bytes(damage(whole))
    np.testing.assert_array_equal(logits_of(folder, tmp_path), first)
    assert cached.read_bytes() == whole


def test_a_cache_that_cannot_be_written_only_costs_time(logits_of, folder, tmp_path, caplog):
    (tmp_path / "file").touch()
    np.testing.assert_array_equal(logits_of(folder, tmp_path / "file"), logits_of(folder, tmp_path))
    assert "--cache-dir" in caplog.text


def test_truncated_weights_are_named(logits_of, tmp_path):
    write_tiny_model(tmp_path, "llama")
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1000])
    with pytest.raises(ModelError, match=r"model\.safetensors is damaged or cut short"):
        logits_of(tmp_path, tmp_path)


def test_only_the_first_start_reports_progress(logits_of, folder, tmp_path):
    first, second = [], []
    logits_of(folder, tmp_path, report_progress=first.append)
    logits_of(folder, tmp_path, report_progress=second.append)
    assert first == sorted(first)
    assert len(set(first)) > 10
    assert (first[-1], second) == (1, [])


def test_weights_of_an_earlier_format_are_deleted(logits_of, folder, tmp_path):
    old = tmp_path / "weights" / "v1" / "0123.rotated"
    old.parent.mkdir(parents=True)
    old.write_bytes(bytes(100))
    logits_of(folder, tmp_path)
    assert [path.name for path in (tmp_path / "weights").iterdir()] == ["v3"]


def test_untying_the_head_is_not_served_from_the_old_cache(logits_of, tmp_path):
    write_tiny_model(tmp_path, "llama")
    config = tmp_path / "config.json"
    untied, expected = config.read_text(), logits_of(tmp_path, tmp_path / "fresh")
    config.write_text(untied.replace('embeddings": false', 'embeddings": true'))
    logits_of(tmp_path, tmp_path / "cache")
    config.write_text(untied)
    np.testing.assert_array_equal(logits_of(tmp_path, tmp_path / "cache"), expected)

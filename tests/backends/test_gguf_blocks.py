"""Quantised GGUF files on the native back end, and `--precision int4`."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from stoker.backends import check_before_download, describe_backend, load_backend
from stoker.backends.native import load_gguf
from stoker.backends.native.footprint import size_decoder, weight_bytes
from stoker.backends.native.ggml_blocks import BLOCK_TYPES
from stoker.catalog import find_model
from stoker.core.errors import ModelError, OutOfMemoryError
from stoker.formats.gguf import read_gguf
from stoker.models.gguf_tensors import load_gguf_decoder
from stoker.models.tensors import open_decoder
from tests.support.blocks import write_block_model
from tests.support.contract import BackendContract, alone, load_options, mean_kl, random_tokens
from tests.support.models import (
    reference_logits,
    smol_folder,
    write_byte_tokenizer,
    write_tiny_model,
)

TOKENS = random_tokens(80, seed=3)


def load(path, **options):
    return load_gguf(path, load_options(path.parent / "cache", **options))


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


class TestContract(BackendContract):
    tolerance = 0

    @pytest.fixture(scope="class")
    @classmethod
    def load(cls, tmp_path_factory):
        path = tmp_path_factory.mktemp("blocks") / "mixed.gguf"
        return partial(load, write_block_model(path, list(BLOCK_TYPES)), precision="int8")


@pytest.mark.parametrize("precision", ["int8", "full"])
@pytest.mark.parametrize(
    ("kinds", "sizes"),
    [
        (list(BLOCK_TYPES), {}),
        (["Q4_K", "Q4_K", "Q6_K"], {"head_size": 64}),
        (["Q8_0", "Q4_0", "IQ4_NL"], {"width": 96, "mlp_width": 160, "head_size": 24}),
        (["IQ2_XS", "Q4_K", "F16", "IQ3_S"], {}),
    ],
)
def test_a_file_agrees_with_its_dequantised_weights(tmp_path, kinds, sizes, precision):
    path = write_block_model(tmp_path / "m.gguf", kinds, dense=tmp_path / "dense.gguf", **sizes)
    expected = alone(load(tmp_path / "dense.gguf", precision="full"), TOKENS)
    made, mapped = (alone(load(path, precision=precision), TOKENS) for _ in range(2))
    assert error(made, expected) < 0.04
    np.testing.assert_array_equal(mapped, made)


def test_the_estimate_is_what_is_cached(tmp_path):
    path = write_block_model(
        tmp_path / "m.gguf", [*BLOCK_TYPES, "IQ2_S"], mlp_width=2048, head_size=64
    )
    load(path, precision="int8")
    [cached] = tmp_path.glob("cache/weights/*/*")
    estimate = weight_bytes(*load_gguf_decoder(path, None), "int8")
    assert estimate < cached.stat().st_size < 1.05 * estimate


@pytest.mark.parametrize(
    ("kinds", "notice"),
    [
        (["Q4_K", "Q6_K", "Q8_0"], None),
        (["Q3_K", "IQ2_S"], "IQ2_S is widened to 8.5, Q3_K is widened to 4.6 bits a weight"),
        (["Q4_K", "F16"], "F16 is rounded to 8.5 bits a weight"),
    ],
)
def test_types_that_change_size_are_named_at_each_start(tmp_path, caplog, kinds, notice):
    load(path := write_block_model(tmp_path / "m.gguf", kinds), precision="int8")
    with caplog.at_level(logging.INFO, "stoker"):
        load(path, precision="int8")
    assert notice in caplog.text if notice else not caplog.text


def test_weights_that_would_not_fit_once_widened_go_to_llama_cpp(tmp_path):
    def chosen(kind, spare):
        """`spare` is added to the memory that the kernels need for the whole context."""
        path = write_block_model(tmp_path / f"{kind}.gguf", [kind])
        model, tensors = load_gguf_decoder(path, None)
        fixed = load_options(tmp_path, context=model.context)
        size = size_decoder(model, tensors, fixed)
        needed = size.memory - (size.capacity - model.context) * size.token_bytes
        options = replace(fixed, memory=needed + spare)
        return describe_backend(find_model(str(path)), options).split(",")[0]

    assert [chosen("Q4_K", -1), chosen("IQ2_XS", -1), chosen("IQ2_XS", 0)] == [
        "native",
        "llamacpp",
        "native",
    ]


def test_a_scale_that_is_not_a_number_is_refused(tmp_path):
    path = write_block_model(tmp_path / "m.gguf", ["Q4_K"])
    with path.open("r+b") as file:
        file.seek(read_gguf(path).tensors["blk.1.ffn_down.weight"].offset + 144)
        file.write(np.float16("nan").tobytes())
    with pytest.raises(ModelError, match=r"damaged: model\.layers\.1\.mlp\.down_proj has a scale"):
        load(path, precision="int8")
    assert not list(tmp_path.glob("cache/weights/*/*"))


@pytest.mark.parametrize(
    "sizes", [{"hidden_size": 120, "num_attention_heads": 6}, {"hidden_size": 256}]
)
def test_int4_is_near_the_original_and_takes_less_room(tmp_path, sizes):
    model = write_tiny_model(
        tmp_path, "qwen2", intermediate_size=512, initializer_range=0.0, **sizes
    )
    write_byte_tokenizer(tmp_path)
    source, expected = find_model(str(tmp_path)), reference_logits(model, TOKENS)
    found = {}
    for precision in ("int8", "int4"):
        options = load_options(tmp_path / precision, precision=precision)
        backend = load_backend(source, options)
        [cached] = tmp_path.glob(f"{precision}/weights/*/*")
        found[precision] = error(alone(backend, TOKENS), expected), cached.stat().st_size
        assert weight_bytes(*open_decoder(tmp_path, None), precision) < found[precision][1]
    # Each bit less doubles the error.
    assert found["int8"][0] < found["int4"][0] < 8 * found["int8"][0]
    assert found["int4"][1] < 0.78 * found["int8"][1]


def test_int4_keeps_a_trained_model_sound(tmp_path):
    source, tokens = find_model(str(smol_folder())), list(range(1000, 1100))
    wide, narrow = (
        alone(load_backend(source, load_options(tmp_path, precision=each)), tokens)
        for each in ("full", "int4")
    )
    assert mean_kl(wide, narrow) < 0.06


@pytest.mark.parametrize("attempt", [check_before_download, load_backend])
def test_int4_is_offered_only_if_it_would_fit(tmp_path, attempt):
    def refusal(mebibytes):
        options = load_options(tmp_path, memory=mebibytes * 2**20, precision="int8", context=64)
        with pytest.raises(OutOfMemoryError) as error:
            attempt(find_model(str(smol_folder())), options)
        return str(error.value)

    assert "With --precision int4 its weights take" in refusal(475)
    assert "int4" not in refusal(400)


def test_int4_says_where_it_has_no_effect(tmp_path, caplog):
    write_tiny_model(tmp_path / "folder", "llama")
    write_byte_tokenizer(tmp_path / "folder")
    with caplog.at_level(logging.INFO, "stoker"):
        load(write_block_model(tmp_path / "m.gguf", ["Q8_0"]), precision="int4")
        options = load_options(tmp_path, precision="int4", backend="openvino")
        load_backend(find_model(str(tmp_path / "folder")), options)
    assert "quantised already, so --precision int4 has no effect" in caplog.text
    assert "Only the native back end has --precision int4" in caplog.text
    assert list(tmp_path.glob("weights/*/*int8.openvino"))

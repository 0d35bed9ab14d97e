"""Each kind of encoder and each thing that its files can say, in process, on tiny models."""

import json
import shutil
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from stoker.backends import describe_backend, load_encoder
from stoker.backends.openvino.encoder import ov
from stoker.catalog import find_model
from stoker.core.encoder import EmbeddingRequest, RerankRequest
from stoker.core.errors import InvalidRequestError, ModelError, OutOfMemoryError
from stoker.core.models import LoadOptions
from tests.support.encoders import (
    MINILM,
    MINILM_ONNX,
    SHORT,
    amend_json,
    cosines,
    folder_of,
    run,
    save_with_modules,
    write_tiny_encoder,
)
from tests.support.listing import preferred_backend

on_both = pytest.mark.parametrize("backend", ["native", "openvino"])


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return write_tiny_encoder(tmp_path_factory.mktemp("bert"))


@on_both
@pytest.mark.parametrize(
    ("pooling", "extras"),
    [("cls", {"normalised": True}), ("lasttoken", {}), ("mean", {"dense": True})],
)
def test_pooling_projection_and_normalisation_come_from_the_model(
    bert, tmp_path, pooling, extras, backend
):
    model = save_with_modules(bert, tmp_path, pooling, **extras)
    assert run(tmp_path, backend=backend) == pytest.approx(model.encode(SHORT), abs=1e-4)


def test_with_no_pooling_named_it_takes_the_normalised_mean_unless_told(bert, tmp_path):
    for pooling, setting in (("mean", None), ("cls", "cls")):
        model = save_with_modules(bert, tmp_path / pooling, pooling, normalised=True)
        assert run(bert, pooling=setting) == pytest.approx(model.encode(SHORT), abs=1e-4)


def test_prompts_come_from_the_model_and_from_settings(bert, tmp_path):
    prompts = {"query": "search for: ", "passage": "text: ", "other": "about: "}
    model = save_with_modules(bert, tmp_path, "mean", prompts=prompts, default_prompt_name="other")
    for fields, extra, prompt in [
        ({}, None, "about: "),
        ({"input_type": "query"}, None, "search for: "),
        ({"input_type": "document"}, None, "text: "),
        ({"prompt_name": "own"}, {"own": "mine: "}, "mine: "),
    ]:
        vectors = run(tmp_path, EmbeddingRequest(None, SHORT, **fields), extra)
        assert vectors == pytest.approx(model.encode(SHORT, prompt=prompt), abs=1e-4)


@on_both
def test_xlm_roberta_counts_positions_from_after_its_padding_token(tmp_path, backend):
    folder = write_tiny_encoder(tmp_path / "bare", "xlm-roberta", pad_token_id=0)
    model = save_with_modules(folder, tmp_path / "saved", "mean", normalised=True)
    assert find_model(str(folder)).context == 127
    assert run(folder, backend=backend) == pytest.approx(model.encode(SHORT), abs=1e-4)


@on_both
@pytest.mark.parametrize("model_type", ["bert", "xlm-roberta"])
def test_a_reranker_that_names_no_activation_scores_between_0_and_1(tmp_path, model_type, backend):
    from sentence_transformers import CrossEncoder

    write_tiny_encoder(tmp_path, model_type, reranker=True, pad_token_id=0)
    expected = CrossEncoder(str(tmp_path), device="cpu").predict([("why", t) for t in SHORT])
    assert run(tmp_path, RerankRequest(None, "why", SHORT), backend=backend)[:, 0] == pytest.approx(
        expected, 1e-4
    )
    assert 0 < expected.min() < expected.max() < 1


def test_an_openvino_folder_gives_the_vectors_of_its_safetensors(tmp_path):
    shutil.copytree(
        folder_of(MINILM), tmp_path, ignore=lambda *_: ["model.safetensors"], dirs_exist_ok=True
    )
    ov.save_model(ov.Core().read_model(folder_of(MINILM_ONNX)), tmp_path / "openvino_model.xml")
    assert find_model(str(tmp_path)).format == "openvino"
    assert cosines(run(tmp_path), run(folder_of(MINILM))).min() >= 0.9999


def test_wrapped_names_are_read_and_tensors_that_go_unused_are_named(bert, tmp_path, caplog):
    expected = run(bert)
    assert not caplog.text
    shutil.copytree(bert, tmp_path, dirs_exist_ok=True)
    weights = load_file(bert / "model.safetensors") | {"adapter.weight": np.ones(2)}
    wrapped = {f"_orig_mod.bert.{name}": weight for name, weight in weights.items()}
    save_file(wrapped, tmp_path / "model.safetensors")
    assert (run(tmp_path) == expected).all()
    assert "does not use these weights: bert.adapter.weight." in caplog.text


def test_bert_goes_to_openvino_only_for_what_the_kernels_lack(bert, tmp_path):
    source = find_model(str(bert))
    assert preferred_backend(source) == "native"
    assert describe_backend(source, LoadOptions(bert, 1, 0, device="GPU")) == "openvino"
    write_tiny_encoder(tmp_path / "bare", hidden_act="relu")
    model = save_with_modules(tmp_path / "bare", tmp_path, "mean")
    assert preferred_backend(find_model(str(tmp_path))) == "openvino"
    assert run(tmp_path) == pytest.approx(model.encode(SHORT), abs=1e-4)


def test_a_token_that_the_model_lacks_is_refused(tmp_path):
    write_tiny_encoder(tmp_path, vocab_size=2000)
    assert len(run(tmp_path, EmbeddingRequest(None, ["a"]))) == 1
    with pytest.raises(InvalidRequestError, match="no embedding for its tokenizer's token 'fox'"):
        run(tmp_path, EmbeddingRequest(None, ["a fox"]))


def cut_short(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])


def damaged_onnx(folder):
    (folder / "model.safetensors").rename(folder / "model.onnx")


def with_module(kind, **config):
    def damage(folder):
        (folder / "modules.json").write_text(json.dumps([{"type": f"x.{kind}", "path": "1_x"}]))
        (folder / "1_x").mkdir()
        amend_json(folder / "1_x" / "config.json", **config)

    return damage


def with_config(**changes):
    return lambda folder: amend_json(folder / "config.json", **changes)


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (cut_short, "damaged or cut short"),
        (lambda folder: (folder / "adapter_model.bin").touch(), "is an adapter"),
        (damaged_onnx, "OpenVINO cannot run .*model.onnx"),
        (with_config(model_type="mpnet"), "'mpnet'.* Use an ONNX, OpenVINO or GGUF file"),
        (with_config(position_embedding_type="alibi"), "'alibi'"),
        (with_config(num_hidden_layers=3), "lack encoder.layer.2"),
        (
            with_config(architectures=["BertForSequenceClassification"], id2label={0: "a", 1: "b"}),
            "2 labels",
        ),
        (with_module("Pooling", pooling_mode_max_tokens=True), "pools by max_tokens"),
        (with_config(intermediate_size=96), r"shape \[64, 32\], but config.json implies \[96, 32"),
        (with_module("Dense", use_residual=True), "use_residual is True"),
        (with_module("SpladePooling"), "SpladePooling, which is not implemented"),
        (lambda folder: (folder / "modules.json").write_text("[3]"), "json: modules.0 is 3"),
    ],
)
def test_what_cannot_be_run_right_is_refused(bert, tmp_path, damage, phrase):
    shutil.copytree(bert, tmp_path, dirs_exist_ok=True)
    damage(tmp_path)
    with pytest.raises(ModelError, match=phrase):
        run(tmp_path)


def test_limits_that_cannot_be_met_are_refused(bert):
    with pytest.raises(OutOfMemoryError, match=r"needs 0\.\d+ GiB, and 0.10 GiB is available"):
        run(bert, memory=2**30 // 10)
    with pytest.raises(ModelError, match="beyond the 128 positions"):
        run(bert, context=129)


@on_both
def test_a_text_that_fills_every_position_is_not_padded_beyond_them(tmp_path, backend):
    write_tiny_encoder(tmp_path, max_position_embeddings=21)
    vectors = run(tmp_path, EmbeddingRequest(None, ["word " * 19]), backend=backend)
    assert np.linalg.norm(vectors) == pytest.approx(1)


@on_both
def test_loading_takes_little_more_memory_than_the_weights(bert, backend):
    tracemalloc.start()
    try:
        load_encoder(find_model(str(bert)), LoadOptions(bert, 1, 2**32, backend=backend))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * (bert / "model.safetensors").stat().st_size

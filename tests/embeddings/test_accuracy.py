"""Real models through a real server, against sentence-transformers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from stoker.core.encoder import EmbeddingRequest, RerankRequest
from tests.support.encoders import (
    E5,
    MARCO,
    MINILM,
    MINILM_ONNX,
    TEXTS,
    cosines,
    embed,
    folder_of,
    run,
)

QUERY = "Who shovels the coal?"


@cache
def reference(name):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(folder_of(name)), device="cpu")


@cache
def reference_reranker():
    from sentence_transformers import CrossEncoder

    return CrossEncoder(str(folder_of(MARCO)), device="cpu")


@pytest.mark.parametrize(("model", "original"), [(MINILM, MINILM), (MINILM_ONNX, MINILM), (E5, E5)])
def test_vectors_match_alone_and_in_any_batch(real, model, original):
    expected = reference(original).encode(TEXTS)
    together = embed(real, TEXTS, model=model)
    alone = np.concatenate([embed(real, text, model=model) for text in TEXTS])
    with ThreadPoolExecutor(len(TEXTS)) as clients:
        mixed = np.concatenate(list(clients.map(lambda t: embed(real, t, model=model), TEXTS)))
    for vectors in (together, alone, mixed):
        assert cosines(vectors, expected).min() >= 0.999
        assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "cosine"), [({"precision": "int8"}, 0.99999), ({"backend": "openvino"}, 0.999999)]
)
def test_the_shortest_texts_are_accurate_too(options, cosine):
    """With so few tokens to average over, 8 bits gave 0.997."""
    texts = ["no", "ß", "hello", "42", "?"]
    vectors = run(folder_of(MINILM), EmbeddingRequest(None, texts), **options)
    assert cosines(vectors, reference(MINILM).encode(texts)).min() >= cosine


def test_a_quantised_onnx_file_is_close_and_does_not_depend_on_the_batch(real):
    model = f"{MINILM_ONNX}:quantized"
    together = embed(real, TEXTS, model=model)
    # The loss is the file's own: ONNX's reference evaluator gives 0.967 on the emoji.
    assert cosines(together, reference(MINILM).encode(TEXTS)).min() > 0.96
    assert np.array_equal(together[3], embed(real, TEXTS[3], model=model)[0])


def test_usage_counts_the_tokens_that_the_model_read(real):
    count = sum(map(len, reference(MINILM).tokenizer(TEXTS)["input_ids"]))
    usage = real.ask("/v1/embeddings", model=MINILM, input=TEXTS)["usage"]
    assert usage == {"prompt_tokens": count, "total_tokens": count}


def test_a_text_is_cut_where_sentence_transformers_cuts_it(real):
    text = TEXTS[-1] * 2 + "Then the subject changes to the rearing of geese. " * 30
    reply = real.ask("/v1/embeddings", model=MINILM, input=text, truncate=True)
    assert reply["usage"]["prompt_tokens"] == 256
    vector = np.array([reply["data"][0]["embedding"]])
    assert cosines(vector, reference(MINILM).encode([text]))[0] >= 0.999


def test_rerank_scores_match_and_come_best_first(real):
    expected = reference_reranker().predict([(QUERY, text) for text in TEXTS])
    results = real.ask("/v1/rerank", query=QUERY, documents=TEXTS)["results"]
    assert [each["index"] for each in results] == np.argsort(-expected).tolist()
    scores = [each["relevance_score"] for each in results]
    assert scores == pytest.approx(sorted(expected, reverse=True), abs=1e-3)


@pytest.mark.parametrize(("precision", "error"), [("int8", 0.01), ("full", 1e-4)])
def test_the_kernels_rerank_in_the_same_order(precision, error):
    expected = reference_reranker().predict([(QUERY, text) for text in TEXTS])
    request = RerankRequest(None, QUERY, TEXTS)
    scores = run(folder_of(MARCO), request, backend="native", precision=precision)[:, 0]
    assert scores == pytest.approx(expected, abs=error)
    assert np.array_equal(np.argsort(scores), np.argsort(expected))


@pytest.mark.parametrize(("query", "document"), [(1, 5), (5, 1), (3, 4), (4, 3)])
def test_a_pair_is_cut_where_the_cross_encoder_cuts_it(real, query, document):
    pair = TEXTS[-1] * query, "Geese are reared for their down and eggs, on grass. " * 10 * document
    reply = real.ask("/v1/rerank", query=pair[0], documents=[pair[1]], truncate=True)
    assert reply["usage"]["total_tokens"] == 512
    expected = reference_reranker().predict([pair])[0]
    assert reply["results"][0]["relevance_score"] == pytest.approx(expected, abs=1e-3)


def test_the_rag_example_finds_the_right_passage(real):
    example = Path(__file__).parents[2] / "examples" / "rag.py"
    command = [sys.executable, example, "--url", f"{real.url}/v1", "--embedding-model", MINILM]
    output = subprocess.check_output([*command, "How hot does the firebox get?"], text=True)
    assert "1,400" in output.splitlines()[0]
    assert "Answer:" in output

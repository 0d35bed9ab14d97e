"""What clients send to the two routes, and what they get back."""

import base64

import numpy as np
import openai
import pytest

from tests.support.encoders import E5, MARCO, MINILM, TEXTS, cosines, embed

LONG = "word " * 600
DOCUMENTS = ["Geese eat grass.", "A stoker shovels coal.", "Coal is black."]


def refusal(server, path, status=400, **body):
    response = server.post(path, **body)
    assert response.status_code == status, response.text
    return response.json()["error"]


def test_the_official_client_reads_base64_and_floats_alike(real):
    packed = real.openai.embeddings.create(model=MINILM, input=TEXTS[:3])
    plain = real.openai.embeddings.create(model=MINILM, input=TEXTS[:3], encoding_format="float")
    assert [item.index for item in packed.data] == [0, 1, 2]
    assert packed == plain
    assert (packed.object, packed.model, packed.data[0].object) == ("list", MINILM, "embedding")


def test_base64_is_little_endian_float32(real):
    [item] = real.ask("/v1/embeddings", model=MINILM, input="a", encoding_format="base64")["data"]
    vector = np.frombuffer(base64.b64decode(item["embedding"]), "<f4")
    assert np.array_equal(vector, embed(real, "a", model=MINILM)[0])


def test_a_large_reply_keeps_the_order_of_the_texts(real):
    texts = [f"number {'very ' * (index % 5)}{index}" for index in range(160)]
    reply = real.ask("/v1/embeddings", model=MINILM, input=texts)
    assert [item["index"] for item in reply["data"]] == list(range(160))
    sample = np.array([item["embedding"] for item in reply["data"][::37]])
    assert cosines(sample, embed(real, texts[::37], model=MINILM)).min() > 0.999


def test_dimensions_cuts_and_normalises_again(real):
    start = embed(real, "a", model=MINILM)[0, :64]
    cut = embed(real, "a", model=MINILM, dimensions=64)[0]
    assert cut == pytest.approx(start / np.linalg.norm(start), abs=1e-6)


@pytest.mark.parametrize(
    ("body", "param", "phrase"),
    [
        ({}, "input", "required"),
        ({"input": []}, "input", "empty"),
        ({"input": ""}, "input[0]", "empty"),
        ({"input": ["a", ""]}, "input[1]", "empty"),
        ({"input": ["a", None]}, "input[1]", "not a string"),
        ({"input": {"text": "a"}}, "input", "valid"),
        ({"input": [9906, 1917]}, "input[0]", "check_embedding_ctx_length=False"),
        ({"input": [[9906, 1917]]}, "input[0]", "check_embedding_ctx_length=False"),
        ({"input": "a", "dimensions": 385}, "dimensions", "only 384"),
        ({"input": "a", "dimensions": 0}, "dimensions", "greater"),
        ({"input": "a", "encoding_format": "int8"}, "encoding_format", "base64"),
        ({"input": "a", "prompt_name": "query"}, "prompt_name", "no prompt"),
    ],
)
def test_bad_input_is_named(real, body, param, phrase):
    error = refusal(real, "/v1/embeddings", model=MINILM, **body)
    assert error["param"] == param
    assert phrase in error["message"]


def test_a_long_text_is_refused_with_its_index_the_limit_and_both_cures(real):
    error = refusal(real, "/v1/embeddings", model=MINILM, input=["a", LONG])
    assert (error["code"], error["param"]) == ("context_length_exceeded", "input[1]")
    for phrase in ("256 tokens", "602", '"truncate": true', "--truncate-embeddings"):
        assert phrase in error["message"]
    assert refusal(real, "/v1/rerank", query="a", documents=["b", LONG])["param"] == "documents[1]"


def test_a_text_of_exactly_the_limit_fits(real):
    reply = real.ask("/v1/embeddings", model=MINILM, input="word " * 254)
    assert reply["usage"]["total_tokens"] == 256


def test_the_spelling_of_a_control_token_stays_text(real):
    reply = real.ask("/v1/embeddings", model=MINILM, input="[SEP]")
    assert reply["usage"]["total_tokens"] == len(["[CLS]", "[", "sep", "]", "[SEP]"])


def test_what_has_no_effect_is_named(real):
    response = real.post("/v1/embeddings", model=MINILM, input="a", task="x", input_type="query")
    assert response.headers["stoker-ignored"] == "task, input_type"
    quiet = real.post("/v1/embeddings", model=MINILM, input="a", dimensions=None)
    assert (quiet.status_code, quiet.headers.get("stoker-ignored")) == (200, None)


def test_rerank_takes_the_shapes_of_cohere_and_jina(real):
    documents = [DOCUMENTS[0], {"text": DOCUMENTS[1]}, DOCUMENTS[2]]
    body = {"query": "Who shovels coal?", "documents": documents}
    reply = real.ask("/api/v1/rerank", **body, top_n=2, return_documents=True)
    assert reply["model"] == MARCO
    assert [each["document"]["text"] for each in reply["results"]] == DOCUMENTS[1:]
    bare = real.ask("/v2/rerank", **body, top_n=99)["results"]
    assert [sorted(each) for each in bare] == [["index", "relevance_score"]] * 3


def test_rerank_cuts_documents_to_the_length_asked_for(real):
    reply = real.ask("/v1/rerank", query="a", documents=[LONG], max_tokens_per_doc=10)
    assert reply["usage"]["total_tokens"] == 1 + 10 + 3


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"documents": ["a"]}, "query"),
        ({"query": "a", "documents": []}, "documents"),
        ({"query": "a", "documents": ["a", {"image": "x"}]}, "documents[1].text"),
        ({"query": "a", "documents": ["a"], "top_n": 0}, "top_n"),
    ],
)
def test_bad_rerank_input_is_named(real, body, param):
    assert refusal(real, "/v1/rerank", **body)["param"] == param


def test_a_model_of_the_wrong_kind_is_refused_with_those_of_the_right_kind(real):
    message = refusal(real, "/api/v1/embeddings", model="tiny", input="a")["message"]
    assert "tiny is a language model" in message
    assert E5 in message
    assert MARCO in refusal(real, "/v1/rerank", model=E5, query="a", documents=["b"])["message"]
    with pytest.raises(openai.BadRequestError, match="is a reranking model"):
        real.openai.chat.completions.create(
            model=MARCO, messages=[{"role": "user", "content": "a"}]
        )


def test_with_no_model_named_each_route_takes_the_only_one_that_can_do_its_job(real):
    assert real.ask("/v1/completions", prompt="a", max_tokens=1)["model"] == "tiny"
    message = refusal(real, "/v1/embeddings", input="a")["message"]
    assert MINILM in message
    assert "tiny" not in message

"""GGUF embedding and reranking models, against transformers."""

import numpy as np
import pytest
import torch
import transformers

from stoker.backends import load_encoder
from stoker.catalog import find_model
from stoker.core.encoder import Text
from stoker.core.errors import ModelError, OutOfMemoryError, UnsupportedModelError
from tests.support.contract import load_options, random_tokens
from tests.support.gguf import write_bert_gguf, write_tiny_gguf
from tests.support.server import Server

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "A cat.",
    "Crème BRÛLÉE, naïve Ångström!",
    "東京は日本の首都です。",
    "Party 🎉 time",
    "so " * 300,
]


@pytest.fixture(scope="module")
def folder():
    return find_model(MINILM).path


@pytest.fixture(scope="module")
def tokenizer(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


def tiny_bert(kind, **config):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    config = {"num_hidden_layers": 2, "initializer_range": 0.1, "num_labels": 1} | config
    return kind(transformers.BertConfig(**sizes, **config)).eval()


def load(path, **options):
    options = load_options(path.parent, threads=1, backend="llamacpp", **options)
    return load_encoder(find_model(str(path)), options)


@torch.no_grad()
def test_a_server_embeds_and_reranks_as_transformers_does(folder, tokenizer, tmp_path):
    embedder = transformers.AutoModel.from_pretrained(folder)
    ranker = tiny_bert(transformers.BertForSequenceClassification, type_vocab_size=1)
    write_bert_gguf(tmp_path / "models" / "embedder.gguf", embedder, tokenizer)
    write_bert_gguf(tmp_path / "models" / "ranker.gguf", ranker, tokenizer)
    flags = "--models-dir", "models", "--threads", 1, "--backend", "llamacpp"
    with Server(tmp_path, *flags) as server:
        embedded = server.ask("/v1/embeddings", model="embedder", input=TEXTS)
        ranked = server.ask("/v1/rerank", model="ranker", query="A dog?", documents=TEXTS)
    scores = {each["index"]: each["relevance_score"] for each in ranked["results"]}
    for index, text in enumerate(TEXTS):
        mean = embedder(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0)
        assert np.dot(embedded["data"][index]["embedding"], (mean / mean.norm()).tolist()) > 0.9999
        pair = tokenizer("A dog?", text, return_tensors="pt").input_ids
        assert scores[index] == pytest.approx(ranker(pair).logits.sigmoid().item(), abs=1e-3)
    assert np.ptp(list(scores.values())) > 0.01


@pytest.mark.parametrize(
    ("causal", "stored", "chosen", "row"),
    [(False, 2, None, 0), (False, 2, "last", -1), (True, 3, None, -1)],
)
@torch.no_grad()
def test_pooling_is_the_files_unless_one_is_chosen(
    tokenizer, tmp_path, causal, stored, chosen, row
):
    path = tmp_path / "model.gguf"
    if causal:
        model = write_tiny_gguf(path, vocabulary=512, metadata={"llama.pooling_type": stored}).model
    else:
        model = tiny_bert(transformers.BertModel)
        write_bert_gguf(path, model, tokenizer, {"bert.pooling_type": stored})
    encoder = load(path, pooling=chosen)
    longest = [random_tokens(encoder.limits.context, seed=0)]
    most = [random_tokens(1 + n % 8, seed=n) for n in range(encoder.limits.batch_texts)]
    for batch in (most, longest, most[:3]):
        vectors = encoder.encode([Text(np.array(tokens, np.int32)) for tokens in batch])
        expected = [model(torch.tensor([each])).last_hidden_state[0, row] for each in batch]
        np.testing.assert_allclose(vectors, torch.stack(expected).numpy(), atol=0.03)


def test_a_reranker_that_would_score_wrongly_is_refused(tokenizer, tmp_path):
    path = tmp_path / "model.gguf"
    write_bert_gguf(path, tiny_bert(transformers.BertForSequenceClassification), tokenizer)
    with pytest.raises(UnsupportedModelError, match=r"token types.*safetensors"):
        load(path)
    write_bert_gguf(path, tiny_bert(transformers.BertModel), tokenizer, {"bert.pooling_type": 4})
    with pytest.raises(UnsupportedModelError, match="lost the layer"):
        load(path)


def test_a_context_beyond_the_positions_or_the_memory_is_refused(tokenizer, tmp_path):
    write_bert_gguf(path := tmp_path / "model.gguf", tiny_bert(transformers.BertModel), tokenizer)
    with pytest.raises(ModelError, match="beyond the 512 positions"):
        load(path, context=513)
    with pytest.raises(OutOfMemoryError, match="--memory"):
        load(path, memory=2**20)

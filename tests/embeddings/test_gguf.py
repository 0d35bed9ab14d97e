"""GGUF files of embedders and rerankers that are built on decoders, against transformers."""

import numpy as np
import pytest
import torch

from stoker.catalog import find_model
from stoker.core.encoder import EmbeddingRequest, RerankRequest
from stoker.core.errors import ModelError
from stoker.tokenizer import load_tokenizer
from tests.support.encoders import SHORT, cosines, run
from tests.support.gguf import prefixed, renamed_weights, smol_vocabulary, write_gguf
from tests.support.listing import preferred_backend
from tests.support.models import TINY, write_tiny_model

SETTINGS = {
    "context_length": 512,
    "block_count": 2,
    "embedding_length": 64,
    "feed_forward_length": 128,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.layer_norm_rms_epsilon": 1e-6,
}
TEMPLATE = '<|im_start|>{{ "judge" }}\nQ: {query}\nD: {document}<|im_end|>\n\n'


def write(path, architecture, model, settings, extra=None, metadata=None, **options):
    offset = architecture.startswith("gemma")
    tensors = {
        name: weights + (offset and "norm" in name)
        for name, weights in renamed_weights(architecture, model.model)
    }
    keys = prefixed(architecture, SETTINGS | settings) | smol_vocabulary(TINY["vocab_size"])
    write_gguf(path, keys | (metadata or {}), tensors | (extra or {}), **options)
    return path


def states(model, path, texts):
    tokenizer, _ = load_tokenizer(find_model(str(path)))
    batches = (torch.tensor([tokenizer.encode(text, controls=True)]) for text in texts)
    with torch.no_grad():
        return [model.model(tokens).last_hidden_state[0].numpy() for tokens in batches]


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("qwen"), "qwen3", head_dim=16)


@pytest.mark.parametrize(("quantised", "cosine"), [(False, 0.999999), (True, 0.997)])
def test_qwen3_embedding(qwen, tmp_path, quantised, cosine):
    path = write(tmp_path / "a.gguf", "qwen3", qwen, {"pooling_type": 3}, quantised=quantised)
    assert preferred_backend(find_model(str(path))) == "native"
    expected = np.array([each[-1] for each in states(qwen, path, SHORT)])
    assert cosines(run(path, cache_dir=tmp_path), expected).min() >= cosine


def test_what_the_kernels_lack_goes_to_llama_cpp(qwen, tmp_path):
    path = write(tmp_path / "a.gguf", "qwen3", qwen, {"pooling_type": 3, "attention.causal": False})
    assert preferred_backend(find_model(str(path))) == "llamacpp"


def test_qwen3_reranker_takes_its_template_and_its_two_rows_from_the_file(qwen, tmp_path):
    rows = qwen.lm_head.weight.detach().numpy()[:2]
    settings = {"pooling_type": 4, "classifier.output_labels": ["yes", "no"]}
    extra = {"cls.output.weight": rows}, {"tokenizer.chat_template.rerank": TEMPLATE}
    path = write(tmp_path / "a.gguf", "qwen3", qwen, settings, *extra)
    prompts = [TEMPLATE.replace("{query}", "why").replace("{document}", text) for text in SHORT]
    logits = torch.tensor(np.array([rows @ each[-1] for each in states(qwen, path, prompts)]))
    scores = run(path, RerankRequest(None, "why", SHORT))
    assert scores[:, 0] == pytest.approx(logits.softmax(1)[:, 0].numpy(), abs=1e-5)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_embeddinggemma(tmp_path, pooling):
    shape = {"sliding_window": 12, "head_dim": 16, "query_pre_attn_scalar": 16}
    model = write_tiny_model(tmp_path, "gemma3_text", use_bidirectional_attention=True, **shape)
    up, down = np.random.default_rng(0).normal(size=(2, 96, 64)).astype(np.float32)
    settings = {"pooling_type": 1, "attention.sliding_window": 12, "dense_2_feat_out": 96}
    dense = {"dense_2.weight": up, "dense_3.weight": down.T}
    path = write(tmp_path / "a.gguf", "gemma-embedding", model, settings, dense)
    pooled = [each.mean(0) if pooling == "mean" else each[0] for each in states(model, path, SHORT)]
    vectors = run(path, EmbeddingRequest(None, SHORT), pooling=pooling)
    assert cosines(vectors, np.array(pooled) @ up.T @ down).min() >= 0.999999


def test_ollamas_embeddinggemma_is_read_as_llama_cpps(tmp_path):
    shape = {"sliding_window": 12, "head_dim": 16, "query_pre_attn_scalar": 16}
    model = write_tiny_model(tmp_path, "gemma3_text", use_bidirectional_attention=True, **shape)
    up, down = np.random.default_rng(0).normal(size=(2, 96, 64)).astype(np.float32)
    settings = {"pooling_type": 1, "attention.sliding_window": 12, "rope.local.freq_base": 1e4}
    dense = {"dense.0.weight": up, "dense.1.weight": down.T}
    path = write(tmp_path / "a.gguf", "gemma3", model, settings, dense)
    pooled = np.array([each.mean(0) for each in states(model, path, SHORT)])
    assert cosines(run(path), pooled @ up.T @ down).min() >= 0.999999
    with pytest.raises(ModelError, match="runs on native, not llamacpp"):
        run(path, backend="llamacpp")

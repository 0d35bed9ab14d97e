"""GGUF files of BERT and its kin on the kernels, with no llama.cpp, against transformers."""

import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file

from stoker.catalog import find_model
from stoker.core.encoder import EmbeddingRequest
from stoker.core.errors import ModelError
from tests.support.encoders import MINILM, SHORT, TEXTS, cosines, folder_of, run, write_tiny_encoder
from tests.support.gguf import prefixed, read_back, write_bert_gguf, write_gguf

NOMICS_NAMES = {
    "embeddings.word_embeddings": "token_embd",
    "embeddings.token_type_embeddings": "token_types",
    "emb_ln": "token_embd_norm",
    "encoder.layers": "blk",
    "attn.Wqkv": "attn_qkv",
    "attn.out_proj": "attn_output",
    "mlp.fc11": "ffn_up",
    "mlp.fc12": "ffn_gate",
    "mlp.fc2": "ffn_down",
    "norm1": "attn_output_norm",
    "norm2": "layer_output_norm",
}


@pytest.fixture(autouse=True)
def without_llama_cpp(monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(folder_of(MINILM))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, tokenizer):
    """Its keys, its tensors, and the same model in transformers."""
    folder = write_tiny_encoder(tmp_path_factory.mktemp("bert"), type_vocab_size=1)
    model = transformers.AutoModel.from_pretrained(folder)
    write_bert_gguf(folder / "a.gguf", model, tokenizer)
    return *read_back(folder / "a.gguf"), model


@torch.no_grad()
def states(model, tokenizer, texts):
    batches = (tokenizer(text, return_tensors="pt") for text in texts)
    return [model(**batch).last_hidden_state[0].numpy() for batch in batches]


def test_all_minilm_in_16_bits_as_ollama_has_it(tokenizer, tmp_path):
    model = transformers.AutoModel.from_pretrained(folder_of(MINILM))
    expected = np.array([each.mean(0) for each in states(model, tokenizer, TEXTS)])
    keys = {"bert.pooling_type": 1, "bert.normalize_embeddings": True}
    write_bert_gguf(path := tmp_path / "a.gguf", model.half(), tokenizer, keys)
    vectors = run(path, EmbeddingRequest(None, TEXTS), precision="int8")
    assert cosines(vectors, expected).min() > 0.99999


@pytest.mark.parametrize(("quantised", "cosine"), [(False, 0.999999), (True, 0.999)])
def test_the_first_token_with_one_token_type_as_in_bge_m3(
    tiny, tokenizer, tmp_path, quantised, cosine
):
    keys, tensors, model = tiny
    tensors = tensors | {"token_types.weight": tensors["token_types.weight"].ravel()}
    path = tmp_path / "a.gguf"
    write_gguf(path, keys | {"bert.pooling_type": 2}, tensors, quantised=quantised)
    expected = np.array([each[0] for each in states(model, tokenizer, SHORT)])
    assert cosines(run(path), expected).min() > cosine


def test_nomic_bert(tiny, tokenizer, tmp_path):
    rope = {"rope_type": "default", "rope_theta": 70.0}
    write_tiny_encoder(tmp_path, "nomic_bert", rope_parameters=rope)
    tensors = load_file(tmp_path / "model.safetensors")
    for old, new in NOMICS_NAMES.items():
        tensors = {name.replace(old, new): each for name, each in tensors.items()}
    keys = {key.replace("bert.", "nomic-bert."): value for key, value in tiny[0].items()}
    keys |= prefixed("nomic-bert", {"pooling_type": 1, "rope.freq_base": 70.0})
    write_gguf(path := tmp_path / "a.gguf", keys, tensors)
    model = transformers.AutoModel.from_pretrained(tmp_path)
    expected = np.array([each.mean(0) for each in states(model, tokenizer, SHORT)])
    assert cosines(run(path), expected).min() > 0.999999


@pytest.mark.parametrize(
    ("keys", "tensors", "named"),
    [
        ({"attention.causal": True}, {}, "'bert.attention.causal'.*pip install"),
        ({"attention.head_count_kv": 1}, {}, "head_count_kv.*pip install"),
        ({"moe_every_n_layers": 2}, {}, "moe_every_n_layers.*pip install"),
        ({}, {"blk.0.attn_q_norm.weight": np.ones(32, np.float32)}, "attn_q_norm.*pip install"),
        ({}, {"blk.1.ffn_up.bias": None}, "blk.1.ffn_up.bias.*pip install"),
        ({"feed_forward_length": 96}, {}, r"\[32, 64\], but the header .* implies \[32, 96\]"),
    ],
)
def test_what_the_kernels_lack_is_named(tiny, tmp_path, keys, tensors, named):
    kept = {name: each for name, each in (tiny[1] | tensors).items() if each is not None}
    path = tmp_path / "a.gguf"
    write_gguf(path, tiny[0] | prefixed("bert", {"pooling_type": 1} | keys), kept)
    assert find_model(str(path)).task == "embedding"
    with pytest.raises(ModelError, match=named):
        run(path)

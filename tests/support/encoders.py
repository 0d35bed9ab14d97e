"""Embedding and reranking models: real ones from the hub, and tiny random ones."""

import json
import shutil
from functools import cache

import numpy as np

from stoker.backends import load_encoder
from stoker.catalog import find_model
from stoker.core.encoder import EmbeddingRequest
from stoker.core.models import LoadOptions
from stoker.runtime.serving_config import ServingConfig
from stoker.runtime.text_processor import TextProcessor

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_ONNX = "Xenova/all-MiniLM-L6-v2"
E5 = "intfloat/e5-small-v2"
MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = [
    "a",
    "The quick brown fox jumps over the lazy dog.",
    "Crème brûlée, naïve façade, Ångström, İstanbul, Straße, cafe\u0301.",
    "WHY IS THE SERVER SHOUTING?",
    "東京は日本の首都です。北京是中国的首都。서울은 한국의 수도입니다.",
    "Well done 🎉🎉 👩‍👩‍👧 and thanks ❤️",
    "  Spaces,\ttabs\r\nand a\u00a0no-break space  ",
    "A stoker tends the fire of a boiler, and shovels coal into it. " * 9,
]
SHORT = TEXTS[:-1]
_TINY = {
    "vocab_size": 30522,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 128,
}


@cache
def folder_of(name):
    return find_model(name).path


def write_tiny_encoder(folder, model_type="bert", *, reranker=False, **config):
    """With BERT's tokenizer. Its weights are large enough that every tensor matters."""
    import torch
    import transformers

    torch.manual_seed(0)
    settings = _TINY | {"num_labels": 1} | config
    kind = transformers.AutoModelForSequenceClassification if reranker else transformers.AutoModel
    model = kind.from_config(transformers.AutoConfig.for_model(model_type, **settings))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.1)
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(folder_of(MINILM) / name, folder / name)
    return folder


def amend_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def embed(server, texts, **body):
    reply = server.ask("/v1/embeddings", input=texts, **body)
    return np.array([item["embedding"] for item in reply["data"]])


def cosines(first, second):
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return (first * second).sum(axis=1) / lengths


def run(path, request=None, prompts=None, **options):
    """All texts go in one batch, however much padding that takes."""
    request = request or EmbeddingRequest(None, SHORT)
    settings = {"cache_dir": path, "threads": 1, "memory": 2**32, "precision": "full"} | options
    config = ServingConfig(find_model(str(path)), LoadOptions(**settings), prompts=prompts or {})
    encoder, processor = load_encoder(config.source, config.options), TextProcessor(config)
    processed = processor.process(request, encoder.limits)
    return processor.finish(request, processed, encoder.encode(processed.texts)).vectors


def save_with_modules(source, folder, pooling, *, dense=False, normalised=False, **settings):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    chain = [modules.Transformer(str(source)), modules.Pooling(32, pooling)]
    chain += [modules.Dense(32, 16)] * dense + [modules.Normalize()] * normalised
    model = SentenceTransformer(modules=chain, device="cpu", **settings)
    model.save(str(folder), create_model_card=False)
    return model

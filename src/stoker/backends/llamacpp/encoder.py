"""Embedding and reranking models in GGUF files."""

from collections.abc import Sequence

import llama_cpp
import numpy as np

from stoker.backends.encoder_sizing import claim_for_encoder, encoder_context
from stoker.backends.llamacpp.context import Context, Kernels, Run
from stoker.backends.llamacpp.devices import load_weights, place
from stoker.core.encoder import EncoderLimits, Text, Vectors
from stoker.core.errors import UnsupportedModelError
from stoker.core.models import LoadOptions, ModelSource
from stoker.formats.gguf import Gguf, read_gguf

_POOLINGS = {
    "mean": llama_cpp.LLAMA_POOLING_TYPE_MEAN,
    "cls": llama_cpp.LLAMA_POOLING_TYPE_CLS,
    "last": llama_cpp.LLAMA_POOLING_TYPE_LAST,
}
_BATCH_TOKENS, _BATCH_TEXTS = 512, 64
_USUAL_CONTEXT = 2048
"""llama.cpp allocates logits for every token even here: 1 MiB each, in a large vocabulary."""
WORKER_BYTES = 150 * 2**20
_BYTES_PER_TOKEN = 256 * 2**10


def load_gguf_encoder(source: ModelSource, options: LoadOptions) -> "GgufEncoder":
    file = read_gguf(source.path)
    scoring = source.task == "rerank"
    if scoring:
        _require_true_scores(file)
    placement = place(file, options.device)
    context = encoder_context(options, _USUAL_CONTEXT, file.context)
    batch_tokens = options.batch_tokens or _BATCH_TOKENS
    longest = max(context, batch_tokens)  # A text cannot be split between passes.
    memory = _claim(file, options, longest)
    model = load_weights(file, placement, options)
    width = 1 if scoring else llama_cpp.llama_model_n_embd_out(model.pointer)
    if scoring and (labels := llama_cpp.llama_model_n_cls_out(model.pointer)) > 1:
        raise UnsupportedModelError(
            f"{source.path} is a classifier with {labels} labels. A reranker has one score."
        )
    kernels = Kernels(model, options.threads, longest, exact=options.precision == "full")
    pooling = llama_cpp.LLAMA_POOLING_TYPE_RANK if scoring else _pooling(file, options)
    return GgufEncoder(
        Context(kernels, longest, _BATCH_TEXTS, embeddings=True, pooling_type=pooling),
        EncoderLimits(context, width, batch_tokens, _BATCH_TEXTS, memory),
    )


class GgufEncoder:
    def __init__(self, context: Context, limits: EncoderLimits) -> None:
        self.limits = limits
        self._context = context

    def encode(self, texts: Sequence[Text]) -> Vectors:
        self._context.clear()  # Causal models keep a cache.
        self._context.run(
            Run(slot, 0, text.tokens.tolist(), len(text.tokens)) for slot, text in enumerate(texts)
        )
        return np.stack([self._context.pooled(s, self.limits.width) for s in range(len(texts))])


def _require_true_scores(file: Gguf) -> None:
    if not file.tensors.keys() & {"cls.weight", "cls.output.weight"}:
        raise UnsupportedModelError(
            f"{file.parts[0]} has lost the layer that gives the score. Take another conversion."
        )
    if file.architecture == "bert" and file.metadata.get("tokenizer.ggml.token_type_count") != 1:
        raise UnsupportedModelError(
            f"{file.parts[0]} tells the query from the document by token types, which llama.cpp "
            "ignores, so its scores would be wrong. Serve the model's safetensors or ONNX file."
        )


def _claim(file: Gguf, options: LoadOptions, tokens: int) -> int:
    logits_bytes = 4 * len(file.metadata.get("tokenizer.ggml.token_type", ()))
    memory = WORKER_BYTES + file.size + tokens * (_BYTES_PER_TOKEN + logits_bytes)
    return claim_for_encoder(options, memory, tokens)


def _pooling(file: Gguf, options: LoadOptions) -> int:
    named = file.setting("pooling_type")
    if options.pooling is None and named in _POOLINGS.values():
        return int(named)
    return int(_POOLINGS[options.pooling or "mean"])

"""Embedding and reranking models on OpenVINO: ONNX files, exported folders and safetensors."""

import logging
import mmap
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import openvino as ov

from stoker.backends.encoder_sizing import (
    USUAL_CONTEXT,
    claim_for_encoder,
    encoder_batch_tokens,
    encoder_context,
)
from stoker.backends.openvino.bert import build_bert
from stoker.backends.openvino.devices import CPU, choose_device, reason_of
from stoker.backends.openvino.encoder_head import only_output, with_pooling
from stoker.backends.openvino.onnx import read_onnx
from stoker.backends.openvino.properties import threading
from stoker.core.encoder import EncoderLimits, Text, Vectors
from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.models import LoadOptions, ModelSource
from stoker.formats.encoder_card import EncoderCard, folder_of
from stoker.formats.files import read_json
from stoker.formats.sentence_transformers import read_encoder_card
from stoker.models.encoders.bert import describe_bert
from stoker.models.encoders.head import Head, choose_pooling, pooling_of
from stoker.models.encoders.opening import open_bert

log = logging.getLogger(__name__)

_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
_LENGTH_STEP = 4
"""Each new shape has kernels compiled for it, so lengths are rounded up to make shapes recur."""
WORKER_BYTES = 350 * 2**20
_BYTES_PER_TOKEN = 128 * 2**10


def load_openvino_encoder(source: ModelSource, options: LoadOptions) -> "OpenVinoEncoder":
    card = read_encoder_card(folder_of(source.path))
    context = encoder_context(options, card.context or USUAL_CONTEXT, card.positions)
    batch_tokens = encoder_batch_tokens(options)
    device = choose_device(options.device)
    if options.mlock:
        log.warning("mlock has no effect on OpenVINO, which allocates the weights' memory itself.")
    # Weights are held twice while they are repacked, and those stored in 16 bits are widened.
    memory = WORKER_BYTES + 3 * source.size + max(context, batch_tokens) * _BYTES_PER_TOKEN
    claim_for_encoder(options, memory, context)
    try:
        graph, make_head = _graph(source, card, options)
        compiled = ov.Core().compile_model(graph, device, _properties(source, device, options))
        alone = source.format == "onnx" and _scales_by_batch(source.path)
        return OpenVinoEncoder(compiled, make_head, context, batch_tokens, memory, alone=alone)
    except RuntimeError as error:
        raise ModelError(
            f"OpenVINO cannot run {source.path}: {reason_of(error)}. If the file is whole, use "
            "the model in another format."
        ) from error


class OpenVinoEncoder:
    def __init__(
        self,
        compiled: ov.CompiledModel,
        make_head: Callable[[int], Head],
        context: int,
        batch_tokens: int,
        memory: int,
        *,
        alone: bool,
    ) -> None:
        self._request = compiled.create_infer_request()
        self._types = {_name(each): each.element_type.to_dtype() for each in compiled.inputs}
        self._context = context
        self._step = 1 if alone else _LENGTH_STEP
        # A full batch, so that buffers take their size now and need not grow step by step.
        length = min(context, batch_tokens)
        count = 1 if alone else batch_tokens // length
        self._head = make_head(self._infer([Text(np.zeros(length, np.int32))] * count).shape[1])
        self.limits = EncoderLimits(
            context, self._head.width, batch_tokens, 1 if alone else batch_tokens, memory
        )

    def encode(self, texts: Sequence[Text]) -> Vectors:
        return self._head(self._infer(texts))

    def _infer(self, texts: Sequence[Text]) -> Vectors:
        longest = max(len(text.tokens) for text in texts)
        shape = len(texts), min(longest + -longest % self._step, self._context)
        inputs = {name: np.zeros(shape, self._types.get(name, np.int32)) for name in _INPUTS}
        inputs["position_ids"][:] = np.arange(shape[1])
        for row, text in enumerate(texts):
            length = len(text.tokens)
            inputs["input_ids"][row, :length] = text.tokens
            inputs["attention_mask"][row, :length] = 1
            inputs["token_type_ids"][row, length - text.second_segment : length] = 1
        wanted = {name: inputs[name] for name in self._types}
        vectors: Vectors = self._request.infer(wanted, share_inputs=True)[0]
        return vectors


def _graph(
    source: ModelSource, card: EncoderCard, options: LoadOptions
) -> tuple[ov.Model, Callable[[int], Head]]:
    """Also what makes the head, from the width of the graph's vectors."""
    if source.format == "safetensors":
        return _built(source, card, options)
    graph = _read_exported(source, options)
    scoring = source.task == "rerank" and not card.modules
    finished = only_output(graph, "logits" if scoring else "sentence_embedding")
    if finished is not None and not card.logit_tokens and (scoring or not options.pooling):
        return finished, Head
    if scoring:
        raise UnsupportedModelError("Its graph has no score. Export it for text classification.")
    pooled = with_pooling(graph, choose_pooling(card, options.pooling))
    return pooled, lambda width: Head(width).with_modules(card)


def _built(
    source: ModelSource, card: EncoderCard, options: LoadOptions
) -> tuple[ov.Model, Callable[[int], Head]]:
    model = describe_bert(read_json(source.path / "config.json"))
    tensors, head = open_bert(source, model, card)
    pooling = pooling_of(model, card, source.task, options.pooling)
    graph = build_bert(model, tensors, first_token_only=pooling == "cls")
    return with_pooling(graph, pooling), lambda _: head


def _read_exported(source: ModelSource, options: LoadOptions) -> ov.Model:
    if source.format == "onnx":
        graph = read_onnx(source.path, options.cache_dir)
    else:
        graph = ov.Core().read_model(source.path / "openvino_model.xml")
    names = set(map(_name, graph.inputs))
    if not {"input_ids", "attention_mask"} <= names <= _INPUTS:
        raise UnsupportedModelError(
            f"Its graph takes {', '.join(sorted(names)[:6])}, which is not what a text encoder "
            "takes. Export it for feature extraction, without a KV cache."
        )
    return graph


def _name(port: ov.Output) -> str:
    return str(min(port.names & _INPUTS or port.names))


def _properties(source: ModelSource, device: str, options: LoadOptions) -> dict[str, object]:
    if device != CPU:
        return {"INFERENCE_PRECISION_HINT": "f32"}
    # bfloat16 hardly turns a vector, but would show in a reranker's scores.
    rounding = source.task == "embedding" and options.precision != "full"
    fast = rounding and "BF16" in ov.Core().get_property(CPU, "OPTIMIZATION_CAPABILITIES")
    return {"INFERENCE_PRECISION_HINT": "bf16" if fast else "f32", **threading(options)}


def _scales_by_batch(path: Path) -> bool:
    """This operation takes one scale from the whole batch, so texts would change each other."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(b"DynamicQuantizeLinear") >= 0

"""BERT and the RoBERTa family as an OpenVINO graph, with the inputs that exporters give them."""

import logging
from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset14 as op

from stoker.backends.openvino.graph import Node, parameter
from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.checkpoint import Checkpoint
from stoker.formats.encoder_card import BERT_TYPES, first_position
from stoker.formats.files import read_json
from stoker.formats.model_config import BertConfig
from stoker.formats.weight_files import mention_unused_files, some

log = logging.getLogger(__name__)

_ACTIVATIONS = {
    "gelu": lambda x: op.gelu(x, "erf"),
    "gelu_new": lambda x: op.gelu(x, "tanh"),
    "gelu_pytorch_tanh": lambda x: op.gelu(x, "tanh"),
    "relu": op.relu,
}
_MASKED = np.float32(-1e9)
_SPARE = ("pooler.", "embeddings.position_ids", "embeddings.token_type_ids")
"""transformers saves these with every model, and no embedding depends on them."""
_OTHER_FORMATS = "Use an ONNX, OpenVINO or GGUF file of the model."


class Tensors:
    """A folder's safetensors, under the names that a bare BERT gives them."""

    def __init__(self, folder: Path) -> None:
        self._checkpoint = Checkpoint(folder)
        self._left = {_bare(name): name for name in self._checkpoint.shapes}

    def take(self, name: str) -> Node:
        if name not in self._left:
            raise ModelError(
                f"The weights in {self._checkpoint.folder} lack {name}, which config.json implies. "
                "Use the config that belongs to these weights, or save the whole model again."
            )
        stored = self._left.pop(name)
        if not self._checkpoint.holds_floats(stored):
            raise UnsupportedModelError(f"Its safetensors are quantised. {_OTHER_FORMATS}")
        # Given a bare array, an operation would copy it through a list, at ten times its size.
        weights = self._checkpoint.read(stored).astype(np.float32, copy=False)
        return op.constant(weights, shared_memory=True)

    def mention_unused(self) -> None:
        folder = self._checkpoint.folder
        mention_unused_files(folder, self._checkpoint.files)
        if unused := [stored for name, stored in self._left.items() if not name.startswith(_SPARE)]:
            log.warning("The model in %s does not use these weights: %s.", folder, some(unused))

    def linear(self, x: Node, name: str, *, bias: bool = True) -> Node:
        product = op.matmul(x, self.take(f"{name}.weight"), False, True)
        return op.add(product, self.take(f"{name}.bias")) if bias else product


def build_bert(folder: Path, *, scoring: bool, first_token_only: bool) -> ov.Model:
    """Returns the state of every token or of the first, or with `scoring` a reranker's logit."""
    stored = read_json(folder / "config.json")
    _refuse_unless_implemented(stored)
    tensors = Tensors(folder)
    bert = _Bert(BertConfig.parse(stored, folder / "config.json"), tensors)
    states = bert.states(first_token_only=first_token_only or scoring)
    graph = ov.Model([bert.score(states) if scoring else states], bert.inputs)
    tensors.mention_unused()
    return graph


class _Bert:
    def __init__(self, config: BertConfig, tensors: Tensors) -> None:
        self._config = config
        self._tensors = tensors
        names = ("input_ids", "attention_mask", "token_type_ids")
        self.inputs = [parameter(name, [-1, -1], ov.Type.i32) for name in names]

    def states(self, *, first_token_only: bool) -> Node:
        x = self._embed()
        padding = op.subtract(np.float32(1), op.convert(self.inputs[1], "f32"))
        bias = op.unsqueeze(op.multiply(padding, _MASKED), [1, 2])
        layers = self._config.num_hidden_layers
        for index in range(layers):
            at = f"encoder.layer.{index}"
            attended = self._attend(x, bias, f"{at}.attention.self")
            if first_token_only and index == layers - 1:
                x, attended = (op.slice(each, [0], [1], [1], [1]) for each in (x, attended))
            x = self._join(x, attended, f"{at}.attention.output")
            inner = self._tensors.linear(x, f"{at}.intermediate.dense")
            activate = _ACTIVATIONS[self._config.hidden_act]
            x = self._join(x, activate(inner), f"{at}.output")
        return x

    def score(self, states: Node) -> Node:
        inner, outer = (
            ("pooler.dense", "classifier")
            if self._config.model_type == "bert"
            else ("classifier.dense", "classifier.out_proj")
        )
        pooled = op.tanh(self._tensors.linear(op.gather(states, 0, 1), inner))
        return self._tensors.linear(pooled, outer)

    def _embed(self) -> Node:
        tokens, _, segments = self.inputs
        words, positions, kinds = (
            self._tensors.take(f"embeddings.{name}_embeddings.weight")
            for name in ("word", "position", "token_type")
        )
        length = op.gather(op.shape_of(tokens), [1], 0)
        x = op.add(op.gather(words, tokens, 0), op.gather(kinds, segments, 0))
        first = np.array(
            [first_position(self._config.model_type, self._config.pad_token_id)], np.int64
        )
        used = op.slice(positions, first, op.add(length, first), [1], [0])
        return self._norm(op.add(x, used), "embeddings")

    def _attend(self, x: Node, bias: Node, at: str) -> Node:
        width, heads = self._config.hidden_size, self._config.num_attention_heads
        query, key, value = (
            op.transpose(
                op.reshape(
                    self._tensors.linear(x, f"{at}.{name}"), [0, 0, heads, width // heads], True
                ),
                [0, 2, 1, 3],
            )
            for name in ("query", "key", "value")
        )
        attended = op.scaled_dot_product_attention(query, key, value, bias)
        return op.reshape(op.transpose(attended, [0, 2, 1, 3]), [0, 0, width], True)

    def _join(self, x: Node, branch: Node, at: str) -> Node:
        return self._norm(op.add(self._tensors.linear(branch, f"{at}.dense"), x), at)

    def _norm(self, x: Node, at: str) -> Node:
        epsilon = self._config.layer_norm_eps
        x = op.mvn(x, np.array([-1]), True, epsilon, "inside_sqrt")
        gain, shift = (self._tensors.take(f"{at}.LayerNorm.{name}") for name in ("weight", "bias"))
        return op.add(op.multiply(x, gain), shift)


def _refuse_unless_implemented(config: Json) -> None:
    for key, implemented, default in (
        ("model_type", BERT_TYPES, None),
        ("position_embedding_type", ("absolute",), "absolute"),
        ("hidden_act", tuple(_ACTIVATIONS), "gelu"),
        ("is_decoder", (False,), False),
    ):
        if config.get(key, default) not in implemented:
            raise UnsupportedModelError(
                f"Its {key} is {config.get(key)!r}, and Stoker runs safetensors for embedding or "
                f"reranking only with {', '.join(map(str, implemented))}. {_OTHER_FORMATS}"
            )


def _bare(name: str) -> str:
    name = name.removeprefix("bert.").removeprefix("roberta.")
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("Norm.beta", "Norm.bias")

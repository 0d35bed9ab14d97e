"""BERT and the RoBERTa family as an OpenVINO graph, with the inputs that exporters give them."""

import numpy as np
import openvino as ov
import openvino.opset14 as op

from stoker.backends.openvino.graph import Node, parameter
from stoker.models.encoders.description import BertLike
from stoker.models.encoders.tensors import BertTensors, Floats

_ACTIVATIONS = {
    "gelu": lambda x: op.gelu(x, "erf"),
    "gelu_tanh": lambda x: op.gelu(x, "tanh"),
    "relu": op.relu,
    "silu": op.swish,
}
_MASKED = np.float32(-1e9)


def build_bert(model: BertLike, tensors: BertTensors, *, first_token_only: bool) -> ov.Model:
    """It returns the state of every token, or of the first."""
    bert = _Bert(model, tensors)
    return ov.Model([bert.states(first_token_only=first_token_only)], bert.inputs)


class _Bert:
    def __init__(self, model: BertLike, tensors: BertTensors) -> None:
        self._model = model
        self._tensors = tensors
        names = ("input_ids", "attention_mask", "token_type_ids")
        self.inputs = [parameter(name, [-1, -1], ov.Type.i32) for name in names]

    def states(self, *, first_token_only: bool) -> Node:
        x = self._embed()
        padding = op.subtract(np.float32(1), op.convert(self.inputs[1], "f32"))
        bias = op.unsqueeze(op.multiply(padding, _MASKED), [1, 2])
        layers = len(self._model.layers)
        for layer in range(layers):
            attended = self._attend(x, bias, layer)
            if first_token_only and layer == layers - 1:
                x, attended = (op.slice(each, [0], [1], [1], [1]) for each in (x, attended))
            x = self._norm(
                op.add(self._project(attended, "o_proj", layer), x), "attention_norm", layer
            )
            inner = _ACTIVATIONS[self._model.activation](self._project(x, "up_proj", layer))
            x = self._norm(op.add(self._project(inner, "down_proj", layer), x), "mlp_norm", layer)
        return x

    def _embed(self) -> Node:
        tokens, _, segments = self.inputs
        words, positions, kinds = (
            _constant(self._tensors.weight(role)) for role in ("words", "positions", "types")
        )
        length = op.gather(op.shape_of(tokens), [1], 0)
        x = op.add(op.gather(words, tokens, 0), op.gather(kinds, segments, 0))
        first = np.array([self._model.first_position], np.int64)
        used = op.slice(positions, first, op.add(length, first), [1], [0])
        return self._norm(op.add(x, used), "embedding_norm")

    def _attend(self, x: Node, mask: Node, layer: int) -> Node:
        model, tensors = self._model, self._tensors
        weights, biases = tensors.weight("qkv_proj", layer), tensors.bias("qkv_proj", layer)
        query, key, value = (
            op.transpose(
                op.reshape(_linear(x, weight, bias), [0, 0, model.heads, model.head_size], True),
                [0, 2, 1, 3],
            )
            for weight, bias in zip(np.split(weights, 3), np.split(biases, 3), strict=True)
        )
        attended = op.scaled_dot_product_attention(query, key, value, mask)
        return op.reshape(op.transpose(attended, [0, 2, 1, 3]), [0, 0, model.width], True)

    def _project(self, x: Node, role: str, layer: int) -> Node:
        return _linear(x, self._tensors.weight(role, layer), self._tensors.bias(role, layer))

    def _norm(self, x: Node, role: str, layer: int = 0) -> Node:
        x = op.mvn(x, np.array([-1]), True, self._model.epsilon, "inside_sqrt")
        gain, shift = self._tensors.weight(role, layer), self._tensors.bias(role, layer)
        return op.add(op.multiply(x, _constant(gain)), _constant(shift))


def _linear(x: Node, weight: Floats, bias: Floats) -> Node:
    return op.add(op.matmul(x, _constant(weight), False, True), _constant(bias))


def _constant(array: Floats) -> Node:
    """Given a bare array, an operation would copy it through a list, at ten times its size."""
    return op.constant(array, shared_memory=True)

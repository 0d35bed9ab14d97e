"""The decoder as an OpenVINO graph. Tokens of all sequences lie along one axis, unpadded."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import openvino as ov
import openvino.opset14 as op
from numpy.typing import NDArray

from stoker.models.layers import Architecture
from stoker.models.rotary import Rotary
from stoker.models.tensor_shapes import EMBEDDING, FINAL_NORM, HEAD

Node = Any
"""An OpenVINO node or one of its outputs."""
Tensors = Mapping[str, NDArray[Any]]


def parameter(name: str, shape: list[int], kind: ov.Type) -> Node:
    node = op.parameter(shape, kind, name=name)
    node.output(0).set_names({name})
    return node


class AttentionBuilder(Protocol):
    """The part of the graph that depends on how the KV cache is held."""

    inputs: list[Node]
    outputs: list[Node]

    def attend(self, layer: int, query: Node, key: Node, value: Node) -> Node:
        """All are `[tokens, heads * head_size]`, and so is the result."""


def build_graph(
    architecture: Architecture, tensors: Tensors, attention: AttentionBuilder
) -> ov.Model:
    """Takes `input_ids`, `position_ids` and `rows`, the tokens whose logits it returns."""
    return _Decoder(architecture, tensors, attention).build()


class _Decoder:
    def __init__(
        self, architecture: Architecture, tensors: Tensors, attention: AttentionBuilder
    ) -> None:
        self._shape = architecture
        self._tensors = tensors
        self._attention = attention
        self._tokens = parameter("input_ids", [-1], ov.Type.i32)
        self._positions = parameter("position_ids", [-1], ov.Type.i32)
        self._rows = parameter("rows", [-1], ov.Type.i32)
        self._waves: dict[Rotary, tuple[Node, Node]] = {}

    def build(self) -> ov.Model:
        shape = self._shape
        embedding = self._matrix(EMBEDDING)
        x = _scaled(op.gather(embedding, self._tokens, 0), shape.embedding_scale)
        for index in range(len(shape.layers)):
            x = self._layer(x, index)
        head = embedding if shape.tied_head else self._matrix(HEAD)
        logits = op.matmul(self._norm(x, FINAL_NORM), head, False, True)
        inputs = [self._tokens, self._positions, self._rows, *self._attention.inputs]
        return ov.Model([_scaled(logits, shape.logit_scale), *self._attention.outputs], inputs)

    def _layer(self, x: Node, index: int) -> Node:
        at = f"model.layers.{index}"
        attended = self._attend(self._norm(x, f"{at}.input_layernorm"), index)
        if index == len(self._shape.layers) - 1:
            # The last keys and values are cached by now, so only the wanted rows need the rest.
            x, attended = op.gather(x, self._rows, 0), op.gather(attended, self._rows, 0)
        attended = self._linear(attended, f"{at}.self_attn.o_proj")
        if self._shape.output_norms:
            x = self._add(x, self._norm(attended, f"{at}.post_attention_layernorm"))
            mixed = self._mlp(self._norm(x, f"{at}.pre_feedforward_layernorm"), f"{at}.mlp")
            return self._add(x, self._norm(mixed, f"{at}.post_feedforward_layernorm"))
        x = self._add(x, attended)
        return self._add(x, self._mlp(self._norm(x, f"{at}.post_attention_layernorm"), f"{at}.mlp"))

    def _attend(self, x: Node, index: int) -> Node:
        shape, at = self._shape.attentions[index], f"model.layers.{index}.self_attn"
        counts = (shape.heads, shape.kv_heads, shape.kv_heads)
        fused = op.reshape(
            self._linear(x, f"{at}.qkv_proj"), [0, sum(counts), 1, shape.head_size], True
        )
        query, key, value = op.variadic_split(fused, 1, list(counts)).outputs()
        if shape.head_norms:
            query, key = self._norm(query, f"{at}.q_norm"), self._norm(key, f"{at}.k_norm")
        if rotary := shape.rotary:
            query, key = (self._rotate(each, rotary, shape.head_size) for each in (query, key))
        query, key, value = (
            op.reshape(part, [0, count * shape.head_size], True)
            for part, count in zip((query, key, value), counts, strict=True)
        )
        return self._attention.attend(index, query, key, value)

    def _rotate(self, x: Node, rotary: Rotary, size: int) -> Node:
        # Written in the very form that OpenVINO fuses into one kernel.
        half = len(rotary.frequencies)
        rest = None
        if 2 * half < size:
            x, rest = op.variadic_split(x, 3, [2 * half, size - 2 * half]).outputs()
        cos, sin = self._wave(rotary)
        low, high = op.slice(x, [0], [half], [1], [3]), op.slice(x, [half], [2**31 - 1], [1], [3])
        swapped = op.concat([op.multiply(high, np.float32(-1)), low], -1)
        turned = op.add(op.multiply(x, cos), op.multiply(swapped, sin))
        return turned if rest is None else op.concat([turned, rest], -1)

    def _wave(self, rotary: Rotary) -> tuple[Node, Node]:
        if rotary not in self._waves:
            positions = op.reshape(op.convert(self._positions, "f32"), [-1, 1, 1, 1], False)
            angles = op.multiply(positions, np.array(rotary.frequencies * 2, np.float32))
            cos, sin = (_scaled(wave(angles), rotary.amplitude) for wave in (op.cos, op.sin))
            self._waves[rotary] = cos, sin
        return self._waves[rotary]

    def _mlp(self, x: Node, at: str) -> Node:
        gate = self._linear(x, f"{at}.gate_proj")
        if self._shape.activation == "silu":
            gate = op.swish(gate)
        else:
            gate = op.gelu(gate, "tanh" if self._shape.activation == "gelu_tanh" else "erf")
        return self._linear(op.multiply(gate, self._linear(x, f"{at}.up_proj")), f"{at}.down_proj")

    def _add(self, x: Node, branch: Node) -> Node:
        return op.add(x, _scaled(branch, self._shape.residual_scale))

    def _norm(self, x: Node, name: str) -> Node:
        mean_square = op.reduce_mean(op.power(x, np.float32(2)), [-1], True)
        root = op.sqrt(op.add(mean_square, np.float32(self._shape.epsilon)))
        gain = self._tensors[f"{name}.weight"] + np.float32(self._shape.norm_offset)
        return op.multiply(op.multiply(x, op.divide(np.float32(1), root)), gain)

    def _linear(self, x: Node, name: str) -> Node:
        product = op.matmul(x, self._matrix(name), False, True)
        if f"{name}.bias" in self._tensors:
            return op.add(product, self._tensors[f"{name}.bias"])
        return product

    def _matrix(self, name: str) -> Node:
        """OpenVINO widens int8 weights as it reads them, or with VNNI quantises the activations."""
        values = op.constant(self._tensors[f"{name}.weight"], shared_memory=True)
        if (scales := self._tensors.get(f"{name}.scale")) is None:
            return values
        return op.multiply(op.convert(values, "f32"), scales)


def _scaled(x: Node, factor: float) -> Node:
    return x if factor == 1 else op.multiply(x, np.float32(factor))

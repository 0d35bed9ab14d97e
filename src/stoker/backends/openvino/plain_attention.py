"""Attention from OpenVINO's standard operations, which every device has."""

import numpy as np
import openvino as ov
import openvino.opset14 as op

from stoker.backends.openvino.graph import Node, parameter
from stoker.models.layers import Architecture

_HEADS_FIRST = [0, 2, 1, 3]


class PlainAttention:
    """Attention over one sequence, whose keys and values are the state of the graph.

    It has the form of an exported model's, which OpenVINO fuses into a kernel that grows its cache
    in place. That is the only reason for `beam_idx`.
    """

    def __init__(self, architecture: Architecture) -> None:
        self._layers = architecture.attentions
        self._shape = self._layers[0]  # They differ only in their windows.
        self._seen = parameter("attention_mask", [1, -1], ov.Type.i64)
        self._beam = parameter("beam_idx", [-1], ov.Type.i32)
        self._masks: dict[int | None, Node] = {}
        self.inputs = [self._seen, self._beam]
        self.outputs: list[Node] = []
        self.sinks: list[Node] = []

    def attend(self, layer: int, query: Node, key: Node, value: Node) -> Node:
        shape, window = self._shape, self._layers[layer].window
        if window not in self._masks:
            self._masks[window] = self._mask(query, window)
        attended = op.scaled_dot_product_attention(
            self._by_head(query, shape.heads),
            self._for_every_head(self._remembered(key, f"key.{layer}")),
            self._for_every_head(self._remembered(value, f"value.{layer}")),
            self._masks[window],
            op.constant(np.float32(shape.scale)),
        )
        by_token = op.transpose(attended, _HEADS_FIRST)
        return op.reshape(by_token, [-1, shape.heads * shape.head_size], False)

    def _by_head(self, x: Node, heads: int) -> Node:
        split = op.reshape(x, [1, -1, heads, self._shape.head_size], False)
        return op.transpose(split, _HEADS_FIRST)

    def _remembered(self, x: Node, name: str) -> Node:
        """All that the sequence has seen, `x` included."""
        heads, size = self._shape.kv_heads, self._shape.head_size
        info = ov.op.util.VariableInfo()
        info.variable_id, info.data_type = name, ov.Type.f32
        info.data_shape = ov.PartialShape([-1, heads, -1, size])
        variable = ov.op.util.Variable(info)
        nothing = op.broadcast(np.float32(0), [1, heads, 0, size])
        past = op.gather(op.read_value(nothing, variable), self._beam, 0)
        whole = op.concat([past, self._by_head(x, heads)], 2)
        self.sinks.append(op.assign(whole, variable))
        return whole

    def _for_every_head(self, x: Node) -> Node:
        shape = self._shape
        if shape.heads == shape.kv_heads:
            return x
        copies = [1, 1, shape.heads // shape.kv_heads, 1, 1]
        repeated = op.broadcast(op.unsqueeze(x, 2), copies, broadcast_spec="BIDIRECTIONAL")
        return op.reshape(repeated, [0, shape.heads, -1, shape.head_size], True)

    def _mask(self, query: Node, window: int | None) -> Node:
        total = op.gather(op.shape_of(self._seen), 1, 0)
        past = op.subtract(total, op.gather(op.shape_of(query), 0, 0))
        queries = op.reshape(op.range(past, total, 1, "i32"), [1, 1, -1, 1], False)
        distance = op.subtract(queries, op.range(0, total, 1, "i32"))
        visible = op.greater_equal(distance, np.int32(0))
        if window:
            visible = op.logical_and(visible, op.less(distance, np.int32(window)))
        return op.select(visible, np.float32(0), np.float32(-np.inf))

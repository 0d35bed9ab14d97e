"""The only file that touches OpenVINO's private API, which is why its minor version is pinned."""

import numpy as np
import openvino as ov
import openvino.opset14 as op
from openvino._offline_transformations import paged_attention_transformation

from stoker.backends.openvino.graph import Node, parameter
from stoker.models.layers import Architecture

_PAGE_TABLE = ("past_lens", "subsequence_begins", "block_indices", "block_indices_begins")


class PagedAttention:
    """Attention over a cache of pages, which the graph takes as inputs and writes in place."""

    def __init__(self, architecture: Architecture) -> None:
        self._layers = architecture.attentions
        self._page_table = [parameter(name, [-1], ov.Type.i32) for name in _PAGE_TABLE]
        self._longest = parameter("max_context_len", [], ov.Type.i32)
        self.inputs = [*self._page_table, self._longest]
        self.outputs: list[Node] = []

    def attend(self, layer: int, query: Node, key: Node, value: Node) -> Node:
        shape = self._layers[layer]
        caches = [
            parameter(f"{kind}_cache.{layer}", [-1] * 4, ov.Type.dynamic)
            for kind in ("key", "value")
        ]
        self.inputs += caches
        scale = op.constant(np.float32(shape.scale))
        window = op.constant(np.int32(shape.window or 0))
        alibi = _empty(ov.Type.f32)
        operands = [query, key, value, *caches, *self._page_table, scale, window, alibi]
        operands += [self._longest, *_features_left_off()]
        node = ov.op._PagedAttentionExtension([operand.output(0) for operand in operands])
        for side in "kv":
            node.get_rt_info()[f"{side}_head_size"] = str(shape.head_size)
            node.get_rt_info()[f"num_{side}_heads"] = str(shape.kv_heads)
        return node.output(0)


def page_attention(graph: ov.Model) -> None:
    """Replaces an exported graph's own KV cache with pages, or raises RuntimeError."""
    paged_attention_transformation(graph)
    fed = {"input_ids", "position_ids", "max_context_len", "key_cache", "value_cache", *_PAGE_TABLE}
    unfed = {port.any_name.partition(".")[0] for port in graph.inputs} - fed
    if unfed or graph.get_sinks():
        raise RuntimeError("some of this model's layers cannot be paged")


def _features_left_off() -> list[Node]:
    i32, f32, zero = ov.Type.i32, ov.Type.f32, op.constant(np.int32(0))
    scores = [_empty(i32)]
    cache_rotation = [_empty(i32), _empty(i32), _empty(f32)]
    sparse_attention = [_empty(f32), zero, zero]
    sinks = [_empty(f32, rank=4)]
    adaptive_eviction = [zero, _empty(i32), _empty(i32), _empty(i32)]
    token_types_and_masks = [_empty(i32), _empty(ov.Type.u8), _empty(i32)]
    return [
        *scores,
        *cache_rotation,
        *sparse_attention,
        *sinks,
        *adaptive_eviction,
        *token_types_and_masks,
    ]


def _empty(kind: ov.Type, rank: int = 1) -> Node:
    return ov.op.Constant(kind, ov.Shape([0] * rank), [])

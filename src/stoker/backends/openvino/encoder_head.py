"""What follows an encoder's last layer. In the graph, only one vector for each text leaves it."""

import numpy as np
import openvino as ov
import openvino.opset14 as op

from stoker.backends.openvino.graph import Node
from stoker.core.errors import UnsupportedModelError
from stoker.core.models import Pooling


def with_pooling(graph: ov.Model, pooling: Pooling) -> ov.Model:
    states = next((each for each in graph.outputs if len(each.partial_shape) == 3), None)
    if states is None:
        raise UnsupportedModelError(
            "Its graph returns no state for each token, so there is nothing to pool. Export it "
            "for feature extraction, or leave `pooling` out."
        )
    if "logits" in states.names:
        raise UnsupportedModelError(
            "Its graph returns logits, not token states. Export it for feature extraction."
        )
    vectors = _pool(op.convert(_source(states), "f32"), graph.input("attention_mask"), pooling)
    return ov.Model([vectors], graph.get_parameters())


def only_output(graph: ov.Model, name: str) -> ov.Model | None:
    output = next((each for each in graph.outputs if name in each.names), None)
    if output is None:
        return None
    return ov.Model([op.convert(_source(output), "f32")], graph.get_parameters())


def _source(result: Node) -> Node:
    return result.get_node().input_value(0)


def _pool(states: Node, mask: Node, pooling: Pooling) -> Node:
    """Padding is on the right."""
    match pooling:
        case "cls":
            return op.gather(states, 0, 1)
        case "last":
            lengths = op.reduce_sum(op.convert(mask, "i32"), [1], False)
            return op.gather(states, op.subtract(lengths, np.int32(1)), 1, batch_dims=1)
        case "mean":
            weights = op.unsqueeze(op.convert(mask, "f32"), [2])
            total = op.reduce_sum(op.multiply(states, weights), [1], False)
            return op.divide(total, op.reduce_sum(weights, [1], False))

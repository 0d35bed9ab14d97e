"""Gives an exported graph the inputs and the output of those that we build ourselves.

It then takes `input_ids`, `position_ids` and `rows` as flat lists of i32, and returns the logits
of `rows` alone, as `[rows, vocabulary]`.
"""

import openvino as ov
import openvino.opset14 as op

from stoker.backends.openvino.graph import Node, parameter
from stoker.backends.openvino.paged_attention import page_attention

EXPORTED_INPUTS = frozenset({"input_ids", "position_ids", "attention_mask", "beam_idx"})
_BY_TOKEN = ("input_ids", "position_ids")
_SOURCES = ("Parameter", "ReadValue")


def paged_graph(exported: ov.Model) -> ov.Model:
    graph = exported.clone()
    page_attention(graph)
    return _rewired(graph, token_axis=0)


def plain_graph(exported: ov.Model) -> ov.Model:
    return _rewired(exported.clone(), token_axis=1)


def _rewired(graph: ov.Model, *, token_axis: int) -> ov.Model:
    result = graph.output("logits").get_node()
    rows = parameter("rows", [-1], ov.Type.i32)
    hidden = _bottleneck(graph, result.input_value(0))
    readers = hidden.get_target_inputs()
    wanted = op.gather(hidden, rows, token_axis)
    for reader in readers:
        reader.replace_source_output(wanted.output(0))
    vocabulary = result.get_output_partial_shape(0)[-1].get_length()
    logits = op.reshape(op.convert(result.input_value(0), "f32"), [-1, vocabulary], False)
    inputs = [_flattened(node) for node in graph.get_parameters()]
    return ov.Model([op.result(logits)], graph.get_sinks(), [*inputs, rows])


def _flattened(old: Node) -> Node:
    name = old.output(0).any_name
    if name not in _BY_TOKEN:
        return old
    new = parameter(name, [-1], ov.Type.i32)
    adapted = op.convert(new, old.get_element_type())
    if len(old.get_partial_shape()) == 2:
        adapted = op.unsqueeze(adapted, 0)
    for reader in old.output(0).get_target_inputs():
        reader.replace_source_output(adapted.output(0))
    return new


def _bottleneck(graph: ov.Model, logits: Node) -> Node:
    """The earliest hidden state on which alone the logits depend.

    After it no token attends to another, so only the wanted rows need the rest: in most models
    the last MLP and the head. The logits themselves always qualify.
    """
    varying = _varying_nodes(graph)
    names = {node.get_name() for node in varying}
    leading_axes = list(logits.partial_shape)[:-1]
    earliest, pending = logits, {logits.get_node().get_name()}
    for node in reversed(varying):
        if node.get_name() not in pending:
            continue
        if node.get_type_name() in _SOURCES:
            break
        if len(pending) == 1 and _is_hidden_state(node, leading_axes):
            earliest = node.output(0)
        pending.remove(node.get_name())
        pending |= _producers(node) & names
    return earliest


def _varying_nodes(graph: ov.Model) -> list[Node]:
    """In order, those that depend on an input or on state, which leaves out the weights."""
    varying: dict[str, Node] = {}
    for node in graph.get_ordered_ops():
        if node.get_type_name() in _SOURCES or not varying.keys().isdisjoint(_producers(node)):
            varying[node.get_name()] = node
    return list(varying.values())


def _producers(node: Node) -> set[str]:
    return {value.get_node().get_name() for value in node.input_values()}


def _is_hidden_state(node: Node, leading_axes: list[ov.Dimension]) -> bool:
    shape = node.get_output_partial_shape(0)
    if node.get_output_size() != 1 or shape.rank.is_dynamic:
        return False
    return bool(list(shape)[:-1] == leading_axes and shape[-1].is_static)

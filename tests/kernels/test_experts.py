"""Routing, and products on rows that are sorted by expert, against NumPy."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stoker.backends.native import ops
from stoker.backends.native.arrays import activations, pad, zeros
from stoker.backends.native.batch import ExpertBatch
from stoker.backends.native.gguf_weights import pack_ggml
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.operands import BlockRows
from stoker.backends.native.packing import pack_bytes, pack_floats
from stoker.backends.native.rotation import rotate
from stoker.formats.gguf_data import as_q8_0
from tests.kernels.inputs import RANDOMS, filled, normal, start
from tests.kernels.machines import run_on_each

WIDTH = 128


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def plain_weights(scores, active, bias, *, by_sigmoid, normalised):
    """Of every expert, with zeros for those that are not chosen."""
    weights = sigmoid(scores.astype(float)) if by_sigmoid else np.exp(scores.astype(float))
    if not by_sigmoid:
        weights /= weights.sum(1, keepdims=True)
    ranks = weights if bias is None else weights + bias
    weights *= ranks >= np.sort(ranks)[:, -active, None]
    return weights / weights.sum(1, keepdims=True) if normalised else weights


def multiply(program, kind, x, weights, bias):
    """`weights` are a stack of square matrices."""
    y = activations(len(x), WIDTH)
    if kind == "blocks":
        matrix = pack_ggml(as_q8_0(weights), "Q8_0")
        program.block_matmul(x, BlockRows(len(x), WIDTH), matrix, y, bias=bias)
    elif kind == "int8":
        rotate(program, x, ones := np.ones(WIDTH, np.float32))
        program.quantise(x, rows := zeros((len(x),), ops.quantised_row(WIDTH)))
        program.matmul(rows, pack_bytes(weights, ones, KernelRunner(1)), y, bias=bias)
    else:
        program.matmul(x, pack_floats(weights), y, bias=bias)
    return y


@settings(max_examples=20)
@given(
    random=RANDOMS,
    rows=st.integers(1, 20),
    count=st.integers(1, 70),
    kind=st.sampled_from(["floats", "int8", "blocks"]),
    by_sigmoid=st.booleans(),
    normalised=st.booleans(),
    accumulate=st.booleans(),
)
@example(np.random.default_rng(0), 300, 1, "blocks", False, True, False)  # Two bands of one expert.
def test_a_mixture(run, random, rows, count, kind, by_sigmoid, normalised, accumulate):
    active = int(random.integers(min(count, 8))) + 1
    x, before, scores = (
        normal(random, rows, WIDTH),
        normal(random, rows, WIDTH),
        normal(random, rows, count),
    )
    weights, biases = normal(random, count, WIDTH, WIDTH), normal(random, count, WIDTH)
    bias, factors = normal(random, count) if by_sigmoid else None, normal(random, count)
    program, experts, y = start(rows), ExpertBatch(rows, count, active), filled(before)
    tokens = program.batch
    options = {"bias": pad(bias) if by_sigmoid else None, "normalised": normalised}
    program.route(filled(pad(scores, 1)), experts, sigmoid=by_sigmoid, **options)
    program.batch = experts
    program.gather(filled(x), sorted_rows := activations(experts.capacity, WIDTH))
    outputs = multiply(program, kind, sorted_rows, weights.reshape(-1, WIDTH), biases.ravel())
    program.batch = tokens
    program.combine(outputs, experts, factors, y, accumulate=accumulate)
    run(program)

    shares = plain_weights(scores, active, bias, by_sigmoid=by_sigmoid, normalised=normalised)
    each = np.einsum("ri,eoi->reo", x, weights) + biases
    expected = np.einsum("re,reo->ro", shares * factors, each)
    error = np.linalg.norm(y - before * accumulate - expected)
    assert error < (3e-5 if kind == "floats" else 0.03) * np.linalg.norm(expected) + 1e-5
    # Each expert that is chosen has one group, and so its weights are read once.
    groups = experts.arrays["groups"][: experts.struct.group_count]
    assert groups["expert"].tolist() == np.flatnonzero(shares.any(0)).tolist()


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_faulty_score_still_chooses_distinct_experts_and_shows(machines, fault):
    scores = normal(np.random.default_rng(0), 3, 64)
    scores[1] = fault
    program, experts = start(3), ExpertBatch(3, 10, 4)
    program.route(filled(scores), experts)
    program.batch = experts
    program.gather(filled(scores), activations(12, 64))
    for name in run_on_each(machines, program):
        assert [len({*row} & {*range(10)}) for row in experts.choices["expert"]] == [4] * 3, name
        assert np.isfinite(experts.choices["weight"]).sum(1).tolist() == [4, 0, 4], name


def test_gates_of_experts(run):
    random = np.random.default_rng(0)
    x, up, weights = normal(random, 5, 96) * 4, normal(random, 5, 96) * 4, normal(random, 96) / 20
    program, y = start(5), filled(x)
    program.clamped_gate(y, filled(up), 3, 1.702)
    program.scalar_gate(filled(x), weights, y)
    run(program)
    gate = x.clip(max=3) * sigmoid(1.702 * x.clip(max=3).astype(float))
    expected = gate * (up.clip(-3, 3) + 1) * sigmoid(x.astype(float) @ weights)[:, None]
    np.testing.assert_allclose(y, expected, atol=1e-5)

"""Each kernel against NumPy. `run` also requires the same bits from every instruction set."""

import math
from functools import reduce

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stoker.backends import native
from stoker.backends.native import ops
from stoker.backends.native.arrays import activations, pad, zeros
from stoker.backends.native.batch import Batch, Extent, KvBatch
from stoker.backends.native.kv_cache import KvCache, KvShape
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.listing import KvLayer
from stoker.backends.native.operands import Matrix
from stoker.backends.native.packing import pack_bytes, pack_floats, pack_shorts, to_panels
from stoker.backends.native.program import Program
from stoker.backends.native.rotation import rotate, unrotate
from stoker.core.backend import Chunk
from tests.kernels.inputs import RANDOMS, extreme_rows, filled, normal, start
from tests.kernels.machines import run_on_each
from tests.support.contract import load_options, random_tokens
from tests.support.models import write_tiny_model

few = settings(max_examples=20)
ROWS = st.integers(1, 20)
WIDTHS = st.integers(1, 9).map(lambda runs: runs * ops.RUN)


def quantised(run, values, *, as_weights):
    program, rows = start(len(values)), zeros((len(values),), ops.quantised_row(values.shape[1]))
    program.quantise(filled(values), rows, as_weights=as_weights)
    run(program)
    return rows, rows["runs"]["values"].reshape(values.shape)


@few
@given(RANDOMS, WIDTHS, st.integers(1, 32))
@example(np.random.default_rng(0), 16_384, 32)  # Wide enough for several bands of rows.
def test_an_integer_product_is_exact_at_the_extremes(run, random, width, rows):
    values = extreme_rows(random, width)
    x, x_bytes = quantised(run, values[:rows], as_weights=False)
    w, w_bytes = quantised(run, np.concatenate([values] * 4), as_weights=True)
    error = np.abs(x_bytes * x["scale"][:, None] - values[:rows])
    assert (error <= 0.501 * x["scale"][:, None]).all()

    matrix = Matrix(to_panels(w_bytes).copy(), w["scale"].copy())
    program, y = start(rows), activations(rows, matrix.outputs)
    program.matmul(x, matrix, y)
    run(program)
    sums = x_bytes.astype(np.int64) @ w_bytes.astype(np.int64).T
    np.testing.assert_array_equal(y, sums.astype(np.float32) * x["scale"][:, None] * w["scale"])


@few
@given(RANDOMS, WIDTHS, ROWS)
def test_a_product_of_shorts_is_close_and_cannot_overflow(run, random, width, rows):
    """Each row meets itself among the weights, which gives the largest sum there can be."""
    weights = np.concatenate([extreme_rows(random, width)] * 4)
    program, y = start(rows), activations(rows, len(weights))
    program.quantise_shorts(filled(weights[:rows]), x := zeros((rows,), ops.short_row(width)))
    program.matmul(x, pack_shorts(weights, KernelRunner(2)), y)
    run(program)
    exact = weights.astype(float)
    lengths = np.linalg.norm(exact, axis=1)
    bound = 1e-3 * np.outer(lengths[:rows], lengths) + 1e-15
    assert (np.abs(y - exact[:rows] @ exact.T) <= bound).all()


@few
@given(RANDOMS, ROWS, WIDTHS, WIDTHS, st.booleans(), st.booleans(), st.booleans())
def test_a_linear_layer(run, random, rows, inputs, outputs, int8, biased, accumulate):
    x, weights = normal(random, rows, inputs), normal(random, outputs, inputs)
    x[:, 3] *= 30
    before, bias = normal(random, rows, outputs) * 30, normal(random, outputs) * 30
    expected = x.astype(float) @ weights.T + bias * biased + before * accumulate
    program, given, y = start(rows), filled(x), filled(before)
    matrix = pack_floats(weights)
    if int8:
        factors = random.uniform(0.8, 1.25, inputs).astype(np.float32)
        matrix = pack_bytes(weights, factors, KernelRunner(2))
        rotate(program, given, 1 / factors)
        program.quantise(given, given := zeros((rows,), ops.quantised_row(inputs)))
    program.matmul(given, matrix, y, bias=bias if biased else None, accumulate=accumulate)
    run(program)
    assert np.linalg.norm(y - expected) < (0.025 if int8 else 2e-6) * np.linalg.norm(expected)


@settings(max_examples=8)
@given(RANDOMS, st.integers(1, 300), st.integers(1, 40), st.booleans())
def test_a_thin_product_touches_only_the_rows_that_it_names(
    run, random, inputs, panels, accumulate
):
    x, weights = normal(random, 60, inputs), normal(random, panels * ops.PANEL, inputs)
    before, rows = normal(random, 60, len(weights)), np.flatnonzero(random.random(60) < 0.8)
    expected = before.astype(float)
    expected[rows] = x[rows].astype(float) @ weights.T + before[rows] * accumulate
    program, y = start(60), filled(before)
    program.batch.fill(rows.tolist())
    program.thin_matmul(filled(x), pack_floats(weights).panels, y, accumulate=accumulate)
    run(program)
    np.testing.assert_allclose(y, expected, atol=1e-4)


@few
@given(RANDOMS, ROWS, WIDTHS, st.booleans())
def test_embedding_reads_a_packed_matrix_back(run, random, rows, width, int8):
    table, factors = normal(random, 128, width), random.uniform(0.8, 1.25, width).astype(np.float32)
    tokens = [127, *random.integers(0, 128, rows - 1).tolist()]
    program, y = start(rows, 128), activations(rows, width)
    program.batch.fill(tokens)
    program.embed(pack_bytes(table, factors, KernelRunner(2)) if int8 else pack_floats(table), y)
    if int8:
        unrotate(program, y, 1 / factors)
    run(program)
    np.testing.assert_allclose(y, table[tokens], atol=0.08 if int8 else 0)


def test_a_float_product_rounds_each_step_once(run):
    """Rounded first to a double, these sums would lie halfway between two floats."""
    x, weights = np.zeros((2, 64), np.float32), np.zeros((64, 64), np.float32)
    x[:, :2] = [1 + 2**-23, 1 + 2**-20], [-1 - 2**-23, -1 - 2**-20]
    weights[:, :2] = 1, 2**-24 * (1 - 2**-20)
    program, y = start(2), activations(2, 64)
    program.matmul(filled(x), pack_floats(weights), y)
    run(program)
    assert y[:, 0].tolist() == [1 + 2**-23, -1 - 2**-23]


@pytest.mark.parametrize("levels", range(5, 12))
def test_hadamard(run, levels):
    block = 2**levels
    values = normal(np.random.default_rng(levels), 2, 3 * block)
    program, x = start(2), filled(values)
    program.hadamard(x, block)
    run(program)
    matrix = reduce(np.kron, [np.array([[1.0, 1.0], [1.0, -1.0]])] * levels)
    np.testing.assert_allclose(x, (values.reshape(-1, block) @ matrix).reshape(2, -1), atol=1e-4)


@few
@given(RANDOMS, ROWS, st.integers(1, 4), st.integers(1, 200))
def test_gather_norm_and_add(run, random, rows, groups, unpadded):
    group = unpadded + -unpadded % 32
    source = normal(random, 25, groups, group) * (np.arange(group) < unpadded)
    gains, before = normal(random, groups * group), normal(random, rows, groups * group)
    picks = random.integers(0, 25, rows).tolist()
    program, x, y = start(rows, 25), activations(rows, groups * group), filled(before)
    program.batch.fill(picks)
    program.gather(filled(source.reshape(25, -1)), x)
    program.rms_norm(x, x, gains, group=group, unpadded=unpadded, epsilon=0.01)
    program.add(x, y)
    run(program)
    normed = source / np.sqrt(np.square(source).sum(-1, keepdims=True) / unpadded + 0.01)
    np.testing.assert_allclose(y, before + normed.reshape(25, -1)[picks] * gains, atol=1e-5)


@few
@given(RANDOMS, ROWS, st.integers(1, 200))
def test_layer_norm_activation_and_softcap(run, random, rows, width):
    values, (gains, bias) = normal(random, rows, width) + 3, normal(random, 2, width)
    program, x = start(rows), filled(pad(values, 1))
    program.layer_norm(x, x, pad(gains), pad(bias), unpadded=width, epsilon=0.01)
    program.activate(x, "silu")
    program.softcap(x, 2)
    run(program)
    centred = values - values.mean(1, keepdims=True, dtype=float)
    normed = centred / np.sqrt(centred.var(1, keepdims=True) + 0.01) * gains + bias
    np.testing.assert_allclose(x, pad(2 * np.tanh(ACTIVATIONS["silu"](normed) / 2), 1), atol=2e-5)


ACTIVATIONS = {
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "identity": lambda x: x,
}


@pytest.mark.parametrize("name", ops.ACTIVATIONS)
def test_gates(run, name):
    huge = np.geomspace(1e-30, 1e30, 256)
    values = np.stack([np.linspace(-12, 12, 256), np.linspace(-130, 130, 256), huge, -huge])
    up = normal(np.random.default_rng(0), 4, 256)
    program, x = start(4), filled(values)
    expected = ACTIVATIONS[name](x.astype(float)) * up
    program.gate(x, filled(up), name)
    run(program)
    np.testing.assert_allclose(x, expected, rtol=2e-6, atol=2e-6)


@few
@given(RANDOMS, ROWS, st.integers(1, 32))
def test_rope(run, random, rows, pairs):
    cache = KvCache(KvShape(1, 3, 1, 64, True), pages=2, context=50)
    angles, values = normal(random, 50, 2, pairs), normal(random, rows, 3, 64)
    program, x = Program(KvBatch(rows, 1, cache)), filled(values.reshape(rows, -1))
    program.batch.fill([0] * rows, [Extent(50 - rows, rows, [0, 1])])
    program.rope(x, angles)
    run(program)
    turns = (angles[-rows:, 0] + 1j * angles[-rows:, 1])[:, None]
    turned = (values[..., :pairs] + 1j * values[..., pairs : 2 * pairs]) * turns
    values[..., : 2 * pairs] = np.concatenate([turned.real, turned.imag], -1)
    np.testing.assert_allclose(x, values.reshape(rows, -1), atol=1e-5)


@few
@given(RANDOMS, ROWS, st.integers(1, 32))
def test_rope_on_several_axes(run, random, rows, pairs):
    cache = KvCache(KvShape(1, 1, 1, 64, True), pages=2, context=50)
    angles, values = normal(random, 50, 2, pairs), normal(random, rows, 64)
    axes = random.integers(0, ops.AXES, pairs, np.int32)
    coordinates = random.integers(0, 50, (rows, ops.AXES), np.int32)
    program, x = Program(KvBatch(rows, 1, cache)), filled(values)
    program.batch.fill([0] * rows, [Extent(0, rows, [0, 1])])
    program.batch.locate(coordinates)
    program.rope(x, angles, axes)
    run(program)
    turns = (angles[:, 0] + 1j * angles[:, 1])[coordinates[:, axes], np.arange(pairs)]
    turned = (values[:, :pairs] + 1j * values[:, pairs : 2 * pairs]) * turns
    values[:, : 2 * pairs] = np.concatenate([turned.real, turned.imag], -1)
    np.testing.assert_allclose(x, values, atol=1e-5)


@few
@given(RANDOMS, ROWS, st.booleans())
def test_scatter(run, random, rows, accumulate):
    x, expected = normal(random, rows, 96), normal(random, 2 * rows, 96)
    chosen = random.permutation(2 * rows)[:rows]
    program, y = Program(Batch(rows, 2 * rows)), filled(expected)
    program.batch.fill(chosen.tolist())
    program.scatter(filled(x), y, accumulate=accumulate)
    run(program)
    expected[chosen] = x + accumulate * expected[chosen]
    np.testing.assert_array_equal(y, expected)


def attend(run, shape, layer, sequences, threads, random, first=None, **options):
    """A sequence is its queries, and the keys and values of all its tokens. Pages are dirty.

    The queries are the last tokens. With `first` they start there, and see all the tokens.
    """
    context = 3 * ops.SPAN_TOKENS
    counts = [-(-len(keys) // ops.PAGE_TOKENS) for _, keys, _ in sequences]
    cache = KvCache(shape, sum(counts), context)
    cache.pages[...] = 0xFF
    tables = np.split(random.permutation(sum(counts)), np.cumsum(counts)[:-1])
    queries, keys, values = (
        filled(np.concatenate(parts).reshape(-1, math.prod(parts[0].shape[1:])))
        for parts in zip(*sequences, strict=True)
    )
    written, asked = [], []
    for (own_queries, own_keys, _), table in zip(sequences, tables, strict=True):
        written.append(Extent(0, len(own_keys), table.tolist()))
        position, visible = (
            (len(own_keys) - len(own_queries), 0) if first is None else (first, len(own_keys))
        )
        asked.append(Extent(position, len(own_queries), table.tolist(), visible=visible))
    program = Program(KvBatch(len(keys), 1, cache))
    program.batch.fill([0] * len(keys), written)
    program.store_kv(keys, values, layer)
    program.batch = KvBatch(len(queries), 1, cache, threads)
    program.batch.fill([0] * len(queries), asked)
    program.attention(
        queries, y := activations(*queries.shape), layer, shape.head_size**-0.5, **options
    )
    run(program)
    return y


def plain_attention(queries, keys, values, window, ahead=0, softcap=None, sinks=None):
    group = queries.shape[1] // keys.shape[1]
    keys, values = (np.repeat(each, group, 1).astype(float) for each in (keys, values))
    scores = np.einsum("qhd,khd->hqk", queries, keys) / math.sqrt(keys.shape[2])
    ago = np.arange(len(keys))[-len(queries) :, None] - np.arange(len(keys))
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    scores[:, (ago < -ahead) | (ago >= (window or math.inf))] = -np.inf
    weights = np.exp(scores - (top := scores.max(-1, keepdims=True)))
    sunk = 0 if sinks is None else np.exp(sinks[:, None, None] - top)
    weights /= weights.sum(-1, keepdims=True) + sunk
    return np.einsum("hqk,khd->qhd", weights, values).reshape(len(queries), -1)


LENGTHS = st.integers(1, 768) | st.sampled_from([32, 33, 256, 257, 258, 513, 768])


@settings(max_examples=40)
@given(
    random=RANDOMS,
    kv_heads=st.integers(1, 3),
    group=st.integers(1, 8),
    size=st.sampled_from([32, 64, 96, 256]),
    int8=st.booleans(),
    window=st.none() | LENGTHS,
    ahead=st.just(0) | st.sampled_from([0, 3, 2**31 - 1]),
    feature=st.sampled_from([None, "centres", "softcap", "sinks"]),
    chunks=st.lists(st.tuples(LENGTHS, st.integers(1, 14)), min_size=1, max_size=3),
)
def test_attention(run, random, kv_heads, group, size, int8, window, ahead, feature, chunks):
    centred = feature == "centres"
    shape = KvShape(2, kv_heads * group, kv_heads, size, int8)
    centres = normal(random, 3, kv_heads, size) * 5 * centred
    sequences = [
        (
            normal(random, min(rows, length), shape.heads, size),
            normal(random, length, kv_heads, size) + centres[np.arange(length) // ops.SPAN_TOKENS],
            normal(random, length, kv_heads, size),
        )
        for length, rows in chunks
    ]
    layer = KvLayer(1, window, centres if centred else None, ahead)
    options = {"softcap": {"softcap": 1.5}, "sinks": {"sinks": normal(random, shape.heads) * 5}}
    options = options.get(feature, {})
    whole, split = (
        attend(run, shape, layer, sequences, threads, random, **options) for threads in (1, 64)
    )
    np.testing.assert_array_equal(whole, split)
    expected = np.concatenate(
        [plain_attention(*each, window, ahead, **options) for each in sequences]
    )
    np.testing.assert_allclose(whole, expected, atol=0.05 if int8 else 3e-5)


@few
@given(RANDOMS, LENGTHS, st.booleans(), st.sampled_from([1, 64]))
def test_attention_sees_beyond_its_chunk(run, random, length, int8, threads):
    rows = min(length, 7)
    sequence = normal(random, rows, 2, 32), *normal(random, 2, length, 2, 32)
    first = int(random.integers(length - rows + 1))
    y = attend(run, KvShape(1, 2, 2, 32, int8), KvLayer(0), [sequence], threads, random, first)
    expected = plain_attention(*sequence, None, ahead=length)
    np.testing.assert_allclose(y, expected, atol=0.05 if int8 else 3e-5)


@pytest.mark.parametrize("size", [32, 512, 544, 4096])
@pytest.mark.parametrize("scale", [0, 1e-20, 1, 1e10])
def test_attention_overflows_no_sum(run, size, scale):
    """Every byte and every 16-bit value is at its limit. Only the last key points the other way."""
    keys = np.full((300, 1, size), scale, np.float32)
    keys[-1] *= -1
    values = np.where(np.arange(300) < 299, 1, -50)[:, None, None] * np.ones_like(keys)
    sequence = keys[:2], keys, values.astype(np.float32)
    shape = KvShape(1, 1, 1, size, True)
    y = attend(run, shape, KvLayer(0), [sequence], 2, np.random.default_rng(0))
    np.testing.assert_allclose(y, plain_attention(*sequence, None), rtol=1e-3)


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_quantising_hides_no_fault_and_spreads_none(machines, fault):
    random = np.random.default_rng(0)
    program, x, y = start(3), filled(normal(random, 3, 128)), activations(3, 64)
    x[1, 77] = fault
    program.quantise(x, rows := zeros((3,), ops.quantised_row(128)))
    program.matmul(rows, pack_bytes(normal(random, 64, 128), x[0].copy(), KernelRunner(1)), y)
    for name in run_on_each(machines, program):
        assert np.isfinite(y).sum(1).tolist() == [64, 0, 64], name


@pytest.mark.parametrize("precision", ["int8", "full"])
@pytest.mark.parametrize("model_type", ["qwen2", "gemma3_text"])
def test_a_whole_model(run, tmp_path, model_type, precision):
    write_tiny_model(tmp_path, model_type, hidden_size=192, head_dim=48, vocab_size=300)
    options = load_options(tmp_path, precision=precision, context=512, memory=310 * 2**20)
    backend = native.load_safetensors(tmp_path, options)
    first, second = backend.create(), backend.create()
    backend.forward([Chunk(first, random_tokens(250, 1), 0)])
    chunks = [Chunk(first, random_tokens(9, 2), 2), Chunk(second, random_tokens(5, 3), 5)]
    logits = backend.forward(chunks)
    expected, logits[...] = logits.copy(), 0
    run(backend.decoder.program)
    np.testing.assert_array_equal(logits, expected)

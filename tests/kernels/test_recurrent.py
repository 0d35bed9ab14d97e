"""The recurrent kernels against NumPy, from states that are not zero, and with drafts."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.backends.native.arrays import pad_groups, zeros
from stoker.backends.native.batch import Extent, StateBatch
from stoker.backends.native.program import Program, ScanRows
from tests.kernels.inputs import RANDOMS, filled, normal, start

few = settings(max_examples=15)
CHUNKS = st.lists(st.tuples(st.integers(1, 9), st.integers(0, 4)), min_size=1, max_size=3)
"""Of each, its rows that are not drafts, and those that are."""
OFFSET = 32


def on_states(random, chunks, floats):
    """A program, and for each chunk its rows, its count of drafts and its state."""
    states = zeros((len(chunks) + 1, OFFSET + floats))
    states[...] = normal(random, *states.shape)
    pages = random.permutation(len(states)).tolist()
    extents = [
        Extent(0, sum(each), [page], each[1]) for each, page in zip(chunks, pages, strict=False)
    ]
    ends = np.cumsum([each.rows for each in extents]).tolist()
    program = Program(StateBatch(ends[-1], 1, states))
    program.batch.fill([0] * ends[-1], extents)
    parts = [
        (range(end - each.rows, end), each.drafts, each.pages[0])
        for each, end in zip(extents, ends, strict=True)
    ]
    return program, parts


@few
@given(RANDOMS, CHUNKS, st.sampled_from([32, 256, 288]), st.integers(2, 5))
def test_convolution(run, random, chunks, width, taps):
    program, parts = on_states(random, chunks, (taps - 1) * width)
    states, values = program.batch.states.copy(), normal(random, program.batch.capacity, width)
    weights, bias = normal(random, taps, width), normal(random, width)
    program.convolve(x := filled(values), weights, bias, "identity", OFFSET)
    run(program)
    for rows, drafts, page in parts:
        inputs = np.concatenate([states[page, OFFSET:].reshape(-1, width), values[rows]])
        expected = [(inputs[at : at + taps] * weights).sum(0) + bias for at in range(len(rows))]
        np.testing.assert_allclose(x[rows], expected, atol=1e-5)
        states[page, OFFSET:] = inputs[len(rows) - drafts :][: taps - 1].ravel()
    np.testing.assert_array_equal(program.batch.states, states)


@few
@given(
    RANDOMS,
    CHUNKS,
    st.sampled_from([32, 96]),
    st.sampled_from([32, 64]),
    st.booleans(),
    st.booleans(),
)
def test_scan(run, random, chunks, key_size, value_size, delta_rule, tiled):
    heads, key_heads = 6, 2
    program, parts = on_states(random, chunks, heads * value_size * key_size)
    count, states = program.batch.capacity, program.batch.states.copy()
    queries, keys = normal(random, 2, count, key_heads, key_size) / key_size**0.5
    values, skips = normal(random, count, heads, value_size), normal(random, heads)
    decays, strengths = random.random((2, count, heads), np.float32)
    gates = (pad_groups(each, heads, 32, 1) for each in (decays, strengths))
    rows = ScanRows(*(filled(x.reshape(count, -1)) for x in (queries, keys, values, *gates)))
    program.scan(rows, skips, key_size, OFFSET, delta_rule=delta_rule, tiled=tiled)
    run(program)

    sharing = np.arange(heads) % key_heads if tiled else np.arange(heads) // (heads // key_heads)
    for own, drafts, page in parts:
        stored = states[page, OFFSET:].reshape(heads, -1, key_size, 32).swapaxes(1, 2)
        state = stored.reshape(heads, key_size, value_size).astype(float)
        for row in own:
            state *= decays[row, :, None, None]
            update = values[row] - delta_rule * np.einsum("hk,hkv->hv", keys[row, sharing], state)
            state += np.einsum("hk,hv,h->hkv", keys[row, sharing], update, strengths[row])
            expected = np.einsum("hk,hkv->hv", queries[row, sharing], state)
            expected += skips[:, None] * values[row]
            np.testing.assert_allclose(rows.values[row], expected.ravel(), atol=2e-5)
            if row < own.stop - drafts:
                stored[...] = state.reshape(stored.shape)
    np.testing.assert_allclose(program.batch.states, states, atol=2e-5)


@given(st.booleans())
def test_steps_become_decays(run, delta_rule):
    random = np.random.default_rng(0)
    raw = np.stack([np.linspace(-12, 12, 64), np.linspace(-80, 200, 64)]).astype(np.float32)
    bias, rates = normal(random, 64), -np.geomspace(1e-4, 30, 64, dtype=np.float32)
    program, steps, strengths = start(2), filled(raw), filled(raw / 4)
    program.discretise(steps, strengths, bias, rates, delta_rule=delta_rule)
    run(program)
    lengths = np.logaddexp(0, (raw + bias).astype(float))
    np.testing.assert_allclose(steps, np.exp(lengths * rates), atol=1e-6)
    expected = 1 / (1 + np.exp(-raw.astype(float) / 4)) if delta_rule else lengths
    np.testing.assert_allclose(strengths, expected, rtol=2e-5)

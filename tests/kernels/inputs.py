"""Programs and rows to test kernels on."""

import numpy as np
from hypothesis import strategies as st

from stoker.backends.native import ops
from stoker.backends.native.arrays import activations
from stoker.backends.native.batch import Batch
from stoker.backends.native.program import Program

RANDOMS = st.integers(0, 2**32).map(np.random.default_rng)


def start(rows, index_limit=None):
    program = Program(Batch(rows, index_limit or rows))
    program.batch.fill(range(rows) if index_limit is None else [0] * rows)
    return program


def filled(values):
    x = activations(*values.shape)
    x[...] = values
    return x


def normal(random, *shape):
    return random.standard_normal(shape, np.float32)


def extreme_rows(random, width):
    """Each row is the worst case for one of the limits, when it meets itself or its negative."""
    index = np.arange(width)
    patterns = [
        np.ones(width),
        np.where(index % 2, -1, 1),
        index % 4 < 2,
        index % ops.RUN < 2,
        index % ops.RUN == 0,
        np.where(index % 2, -1, 1) * (index % ops.RUN < 2),
        index % ops.RUN < random.integers(3, 9),
        np.zeros(width),
        random.choice([-1, 1], width) * (random.random(width) < random.random()),
        random.standard_cauchy(width),
        *normal(random, 6, width),
    ]
    rows = np.array(patterns, np.float32) * 10.0 ** random.uniform(-12, 12, (len(patterns), 1))
    return np.concatenate([rows, -rows]).astype(np.float32)

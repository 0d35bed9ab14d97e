"""Products with each ggml type, against the gguf package's reading of the same bytes."""

import gguf
import numpy as np
import pytest

from stoker.backends.native import ops
from stoker.backends.native.arrays import activations, pad
from stoker.backends.native.ggml_blocks import BLOCK_TYPES
from stoker.backends.native.gguf_weights import pack_ggml
from stoker.backends.native.int4 import layout_for, pack_int4
from stoker.backends.native.library import KernelRunner, supported_instruction_sets
from stoker.backends.native.operands import BlockRows
from stoker.backends.native.rotation import rotate
from tests.kernels.inputs import extreme_rows, filled, normal, start
from tests.support.blocks import dequantised, random_blocks

KEPT = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4"]
# Between them, these give every type's least and greatest codes and multiples.
EXTREME_BYTES = [0x00, 0xFF, 0x7F, 0x80, 0x77]


def width_for(kind):
    """Of small blocks, a short last super-block, and half of its last 64 inputs missing."""
    return 512 if gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][0] == 256 else 352


def read_back(scratch, width):
    """The activations as they were quantised, and the step of each."""
    blocks = scratch.super_blocks.T
    steps = blocks["float_multiples"].repeat(ops.BLOCK, -1) * scratch.scales[:, None, None].astype(
        float
    )
    values, steps = (each.reshape(len(blocks), -1)[:, :width] for each in (blocks["values"], steps))
    return values * steps, steps


def check_product(run, blocks, x):
    matrix, weights = pack_ggml(*blocks), pad(pad(dequantised(blocks)), axis=1).astype(float)
    program, y, scratch = start(len(x)), activations(len(x), len(weights)), BlockRows(*x.shape)
    program.block_matmul(filled(x), scratch, matrix, y)
    run(program)
    rounded, steps = read_back(scratch, x.shape[1])
    assert (np.abs(rounded - x) <= 0.501 * steps).all()
    # A minimum may cancel most of a product, so each is judged by its block's largest weight.
    largest = np.abs(weights).reshape(len(weights), -1, ops.BLOCK).max(2).repeat(ops.BLOCK, 1)
    assert (np.abs(y - rounded @ weights.T) <= 2e-6 * np.abs(rounded) @ largest.T).all()
    return steps


@pytest.mark.parametrize("kind", BLOCK_TYPES)
def test_a_product_is_that_of_the_dequantised_weights(run, kind):
    random, width = np.random.default_rng(1), width_for(kind)
    blocks = random_blocks(random, kind, 100, width)
    for rows in (1, 2, 7, 11):  # Tiles of every size.
        x = pad(normal(random, rows, width), axis=1)
        x[:, 3] *= 100
        steps = check_product(run, blocks, x)
        assert (steps[:, -1] < 0.06).all(), "an outlier coarsened other blocks"


@pytest.mark.parametrize("kind", BLOCK_TYPES)
def test_no_sum_overflows(run, kind):
    random, width = np.random.default_rng(2), width_for(kind)
    blocks = random_blocks(random, kind, 64, width, fill=EXTREME_BYTES, size=1)
    check_product(run, blocks, pad(extreme_rows(random, width), axis=1))


@pytest.mark.parametrize("fill", [None, EXTREME_BYTES])
@pytest.mark.parametrize("kind", BLOCK_TYPES)
def test_a_row_alone_has_the_bits_that_it_has_in_a_band(kind, fill):
    def product(x, runner):
        program, y = start(len(x)), activations(len(x), 64)
        program.block_matmul(filled(x), BlockRows(*x.shape), matrix, y)
        program.run(runner)
        return y.tobytes()

    random, width = np.random.default_rng(5), width_for(kind)
    matrix = pack_ggml(*random_blocks(random, kind, 64, width, fill=fill))
    x = pad(np.concatenate([normal(random, 3, width), extreme_rows(random, width)]), axis=1)
    for name in supported_instruction_sets():
        runner = KernelRunner(1, name)
        assert b"".join(product(row[None], runner) for row in x) == product(x, runner), name


def test_several_bands_of_rows(run):
    random = np.random.default_rng(3)
    check_product(run, random_blocks(random, "Q4_K", 64, 256), normal(random, 300, 256))


@pytest.mark.parametrize("kind", BLOCK_TYPES)
def test_embedding_reads_the_files_own_weights_back(run, kind):
    blocks = random_blocks(np.random.default_rng(4), kind, 64, width_for(kind))
    table = pack_ggml(*blocks)
    program, y = start(64), activations(64, table.inputs)
    program.embed(table, y)
    run(program)
    np.testing.assert_array_equal(y, pad(dequantised(blocks), axis=1))


@pytest.mark.parametrize("kind", KEPT)
def test_a_matrix_takes_at_most_a_tenth_more_than_in_its_file(kind):
    blocks = random_blocks(np.random.default_rng(5), kind, 64, 1024)
    arrays = dict(pack_ggml(*blocks).stored_as("")).values()
    assert sum(array.nbytes for array in arrays) <= 1.1 * blocks.rows.nbytes


@pytest.mark.parametrize(
    ("role", "inputs", "error"),
    [
        ("o_proj", 512, 0.085),
        ("down_proj", 512, 0.046),
        ("lm_head", 512, 0.025),
        ("o_proj", 320, 0.046),
    ],
)
def test_a_linear_layer_at_int4(run, role, inputs, error):
    random = np.random.default_rng(6)
    x, weights = normal(random, 9, inputs), random.standard_t(3, (320, inputs)).astype(np.float32)
    weights[0], weights[1] = 0, weights[1] * 1e-12
    before, bias = normal(random, 9, 320) * 30, normal(random, 320) * 30
    factors = random.uniform(0.9, 1.1, inputs).astype(np.float32)
    matrix = pack_int4(weights, factors, layout_for(role, inputs), KernelRunner(2))
    program, given, y = start(9), filled(x), filled(before)
    rotate(program, given, 1 / factors)
    program.block_matmul(given, BlockRows(9, inputs), matrix, y, bias=bias, accumulate=True)
    run(program)
    product = x @ weights.T
    assert np.linalg.norm(y - before - bias - product) < error * np.linalg.norm(product)


def test_unpadding(run):
    values = normal(np.random.default_rng(7), 2, 96)
    program, y = start(2), filled(np.ones((2, 64)))
    program.unpad(filled(values), y, group=32, unpadded=20)
    run(program)
    np.testing.assert_array_equal(y, pad(values.reshape(2, 3, 32)[..., :20].reshape(2, 60), axis=1))

"""No bad input reaches C."""

import numpy as np
import pytest

from stoker.backends.native import ops
from stoker.backends.native.arrays import activations, zeros
from stoker.backends.native.batch import Batch, ExpertBatch, Extent, KvBatch, StateBatch
from stoker.backends.native.kv_cache import KvCache, KvShape
from stoker.backends.native.layouts import Layout
from stoker.backends.native.listing import KvLayer
from stoker.backends.native.operands import BlockMatrix, BlockRows, Matrix
from stoker.backends.native.packing import pack_floats
from stoker.backends.native.program import Program, ScanRows


@pytest.fixture
def batch():
    return KvBatch(4, 100, KvCache(KvShape(2, 4, 2, 32, True), pages=3, context=70))


@pytest.mark.parametrize(
    ("tokens", "extents", "message"),
    [
        ([100], [(0, 1, [0])], "token id"),
        ([-1], [(0, 1, [0])], "token id"),
        ([2**32], [(0, 1, [0])], "token id"),
        ([0] * 5, [(0, 5, [0])], "too many rows"),
        ([0] * 2, [(0, 1, [0])], "lack a sequence"),
        ([0], [(0, 2, [0]), (5, -1, [1])], "position"),
        ([0], [(0, 1, [0]), (0, 0, [1])], "position"),
        ([0], [(-1, 1, [0])], "position"),
        ([0], [(70, 1, [0, 1, 2])], "position"),
        ([0], [(32, 1, [0])], "too short"),
        ([0], [(0, 1, [3])], "page number"),
        ([0], [(32, 1, [0, -1])], "page number"),
    ],
)
def test_a_bad_step_is_refused_and_leaves_nothing_to_run(batch, tokens, extents, message):
    batch.fill([99], [Extent(69, 1, [0, 1, 2])])
    with pytest.raises(ValueError, match=message):
        batch.fill(tokens, [Extent(*each) for each in extents])
    assert (batch.struct.rows, batch.struct.attention_tasks) == (0, 0)


def rows(width=64, count=4):
    return activations(count, width)


def matrix(outputs=64, inputs=64):
    return pack_floats(np.zeros((outputs, inputs), np.float32))


def blocks(super_blocks=1):
    panels = zeros((4, int(2368 * super_blocks)), np.uint8)
    return BlockMatrix(panels, zeros((64,)), Layout(4, ops.MULTIPLES, has_minimums=True))


BAD_OPERATIONS = {
    "are too few rows": lambda p: p.thin_matmul(rows(), matrix().panels, rows()),
    r"not \(4, 8, 16\)": lambda p: p.thin_matmul(rows(8, 100), matrix().panels, rows(64, 100)),
    "too few rows": lambda p: p.add(rows(count=3), rows()),
    "128 wide, not 64": lambda p: p.add(rows(), rows(128)),
    "not padded": lambda p: p.add(rows(40), rows(40)),
    "wrong layout": lambda p: p.add(rows(128)[:, ::2], rows()),
    "rows have the wrong": lambda p: p.add(rows()[::-1], rows()),
    "have the wrong layout": lambda p: p.add(zeros((4, 64), np.int32), rows()),
    r"shape \(32,\)": lambda p: p.scale(rows(), zeros((32,))),
    "array has the wrong layout": lambda p: p.scale(rows(), zeros((64,), np.float16)),
    "table has too few": lambda p: p.embed(matrix(), rows()),
    "source has too few": lambda p: p.gather(rows(count=99), rows()),
    "target has too few": lambda p: p.scatter(rows(), rows(count=99)),
    "scattered in place": lambda p: p.scatter(x := rows(count=100), x),
    "axis is out of range": lambda p: p.rope(rows(), zeros((70, 2, 1)), np.int32([3])),
    "blocks do not fit": lambda p: p.hadamard(rows(96), 96),
    "groups do not": lambda p: p.rms_norm(
        *[rows()] * 2, zeros((64,)), group=96, unpadded=9, epsilon=1
    ),
    r"shape \(3,\)": lambda p: p.quantise(rows(), zeros((3,), ops.quantised_row(64))),
    "angles do not fit": lambda p: p.rope(rows(), zeros((70, 2, 17))),
    r"not \(70, 2, 16\)": lambda p: p.rope(rows(), zeros((69, 2, 16))),
    "64 wide, not 128": lambda p: p.attention(rows(), rows(128), KvLayer(0), 1),
    "window is empty": lambda p: p.store_kv(rows(), rows(), KvLayer(0, window=0)),
    r"not \(1, 2, 32\)": lambda p: p.store_kv(rows(), rows(), KvLayer(0, None, zeros((1, 1, 32)))),
    "64 wide, not 192": lambda p: p.matmul(rows(), matrix(192), rows()),
    "matrix is not padded": lambda p: p.matmul(rows(), matrix(32), rows(32)),
    r"shape \(16,\)": lambda p: p.matmul(rows(), Matrix(matrix().panels, zeros((16,))), rows()),
    "overwrite its input": lambda p: p.matmul(x := rows(), matrix(), x),
    "values do not fit": lambda p: p.unpad(rows(128), rows(), group=32, unpadded=17),
    "unpadded in place": lambda p: p.unpad(x := rows(), x, group=32, unpadded=16),
    "64 wide, not 256": lambda p: p.block_matmul(rows(), BlockRows(4, 256), blocks(), rows()),
    r"not \(2, 4\)": lambda p: p.block_matmul(rows(512), BlockRows(4, 256), blocks(2), rows()),
    r"not \(1, 4\)": lambda p: p.block_matmul(rows(256), BlockRows(3, 256), blocks(), rows()),
    r"not \(4, 2368\)": lambda p: p.block_matmul(rows(256), BlockRows(4, 256), blocks(1.5), rows()),
}


def test_coordinates_and_sight_stay_within_the_cache(batch):
    with pytest.raises(ValueError, match="table is too short"):
        batch.fill([0], [Extent(0, 1, [0], visible=33)])
    with pytest.raises(ValueError, match="position is out of range"):
        batch.fill([0], [Extent(0, 1, [0, 0, 0], visible=71)])
    batch.fill([0], [Extent(0, 1, [0])])
    for coordinates in ([[0, 70, 0]], [[0, 0, -1]], [[0, 0, 0]] * 2):
        with pytest.raises(ValueError, match="coordinate"):
            batch.locate(np.int32(coordinates))
    assert not batch.struct.coordinates


@pytest.mark.parametrize("message", BAD_OPERATIONS)
def test_a_bad_operation_is_not_listed(batch, message):
    program = Program(batch)
    with pytest.raises(ValueError, match=message):
        BAD_OPERATIONS[message](program)
    assert len(program.listed) == 0


def on_states(floats=4096):
    return Program(StateBatch(4, 100, zeros((3, floats))))


def on_experts(experts):
    return Program(ExpertBatch(2, experts, 2))


def scan(program, keys=64, values=64, heads=2, key_size=32):
    operands = ScanRows(rows(keys), rows(keys), rows(values), rows(32), rows(32))
    program.scan(operands, zeros((heads,)), key_size, 0, delta_rule=True)


BAD_ON_OTHER_BATCHES = {
    "needs a StateBatch": lambda: scan(Program(Batch(4, 4))),
    "needs a KvBatch": lambda: on_states().rope(rows(), zeros((70, 2, 16))),
    "does not fit its page": lambda: scan(on_states(2047)),
    "do not fit the values": lambda: scan(on_states(), heads=3),
    "do not fit the keys": lambda: scan(on_states(), keys=1024, key_size=1024),
    "share keys evenly": lambda: scan(on_states(), keys=96),
    "state does not fit": lambda: on_states().convolve(
        rows(), zeros((3, 64)), zeros((64,)), "silu", 4000
    ),
    "too many taps": lambda: on_states().convolve(rows(), zeros((17, 64)), zeros((64,)), "silu", 0),
    "page number": lambda: on_states().batch.fill([0], [Extent(0, 1, [3])]),
    "all drafts": lambda: on_states().batch.fill([0], [Extent(0, 1, [0], 1)]),
    "too little room": lambda: on_states().route(rows(), ExpertBatch(3, 8, 2)),
    "64 wide, not 128": lambda: on_states().route(rows(), ExpertBatch(4, 65, 2)),
    "too few rows": lambda: on_states().combine(
        rows(), ExpertBatch(4, 8, 2), zeros((8,)), rows(), accumulate=True
    ),
    "matrix is not padded": lambda: on_experts(3).matmul(rows(), matrix(128), rows()),
    "experts are out of range": lambda: on_experts(1),
    "only the kernels": lambda: on_experts(2).batch.fill([0]),
}


@pytest.mark.parametrize("message", BAD_ON_OTHER_BATCHES)
def test_states_and_experts_are_guarded_too(message):
    with pytest.raises(ValueError, match=message):
        BAD_ON_OTHER_BATCHES[message]()


@pytest.mark.parametrize("heads", [(3, 2, 32), (2, 0, 32), (2, 2, 40), (2, 2, 8192)])
def test_heads_that_the_kernels_cannot_take_are_refused(heads):
    with pytest.raises(ValueError, match="head"):
        KvShape(1, *heads, quantised=True)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"bits": 7}, "no such layout"),
        ({"sub_block": 64}, "no such layout"),
        ({"scaling": 3}, "no such scaling"),
        ({"table": bytes(15)}, "table is unfit"),
        ({"bits": 5, "table": bytes(16)}, "table is unfit"),
        ({"zero": 128, "has_minimums": True}, "cannot have minimums"),
        ({"bits": 6}, "could overflow"),
        ({"zero": -1}, "could overflow"),
        ({"table": bytes(16)}, "could overflow"),
    ],
)
def test_a_layout_that_the_kernels_cannot_take_is_refused(layout, message):
    with pytest.raises(ValueError, match=message):
        Layout(**{"bits": 4, "scaling": ops.HALVES} | layout)

"""The constants and structs of kernels/ops.h, which explains them. A test compares the two.

A struct that is not an operation has its C name with `Struct` added.
"""

from ctypes import Structure, c_float, c_int8, c_int16, c_int32, c_int64, c_uint8, c_void_p
from typing import Any

import numpy as np

ALIGNMENT = 64
HEAD_ALIGNMENT = 32
WEIGHT_ZERO = 128
PANEL = 16
RUN = 64
BLOCK = 32
SUPER_BLOCK = 256
PAGE_TOKENS = 32
SPAN_TOKENS = 256
TILE_QUERIES = 6
PARTIAL_HEADER = 16
AXES = 3
STATE_STRIP = 32
HALVES, MULTIPLES, EXPONENTS = range(3)

ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "sigmoid", "identity")


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class ChunkStruct(Structure):
    _fields_ = _fields(
        c_int32, "first_row rows position first_page first_task pieces first_partial drafts visible"
    )


class GroupStruct(Structure):
    _fields_ = _fields(c_int32, "expert first_row rows")


class BatchStruct(Structure):
    _fields_ = (
        *_fields(c_int32, "rows chunk_count attention_tasks group_count"),
        *_fields(c_void_p, "indices chunks pages partials coordinates groups"),
    )


class RowsStruct(Structure):
    _fields_ = (("data", c_void_p), ("stride", c_int64), ("width", c_int32))


class MatrixStruct(Structure):
    _fields_ = (
        *_fields(c_void_p, "panels scales"),
        *_fields(c_int32, "inputs outputs weight_bytes"),
    )


class LayoutStruct(Structure):
    _fields_ = (
        *_fields(c_int32, "bits sub_block zero largest scaling has_minimums has_table"),
        ("table", c_uint8 * 16),
    )


class BlockMatrixStruct(Structure):
    _fields_ = (
        *_fields(c_void_p, "panels scales"),
        *_fields(c_int32, "inputs outputs"),
        ("layout", LayoutStruct),
    )


class SuperBlockStruct(Structure):
    _fields_ = (
        ("values", c_int8 * SUPER_BLOCK),
        ("starts", c_int16 * 2 * 16),
        ("sums", c_int16 * 16),
        ("multiples", c_int16 * 2 * 8),
        ("float_multiples", c_float * 8),
        ("padding", c_uint8 * 32),
    )


class BlockRowsStruct(Structure):
    _fields_ = (*_fields(c_void_p, "super_blocks scales"), ("capacity", c_int32))


class KvCacheStruct(Structure):
    _fields_ = (
        ("data", c_void_p),
        *_fields(c_int64, "page_stride head_stride"),
        ("key_centres", c_void_p),
        *_fields(c_int32, "heads kv_heads head_size quantised window ahead"),
    )


class StateStruct(Structure):
    _fields_ = (("data", c_void_p), ("stride", c_int64))


class ChoiceStruct(Structure):
    _fields_ = (*_fields(c_int32, "expert row"), ("weight", c_float))


class ChoicesStruct(Structure):
    _fields_ = (("choices", c_void_p), *_fields(c_int32, "experts active"))


class Embed(Structure):
    _fields_ = (("y", RowsStruct), ("table", MatrixStruct))


class EmbedBlocks(Structure):
    _fields_ = (("y", RowsStruct), ("table", BlockMatrixStruct))


class Gather(Structure):
    _fields_ = _fields(RowsStruct, "x y")


class Scatter(Structure):
    _fields_ = (*_fields(RowsStruct, "x y"), ("accumulate", c_int32))


class Add(Structure):
    _fields_ = _fields(RowsStruct, "x y")


class Unpad(Structure):
    _fields_ = (*_fields(RowsStruct, "x y"), *_fields(c_int32, "group unpadded"))


class Scale(Structure):
    _fields_ = (*_fields(RowsStruct, "x y"), ("factors", c_void_p))


class RmsNorm(Structure):
    _fields_ = (
        *_fields(RowsStruct, "x y"),
        ("gains", c_void_p),
        *_fields(c_int32, "group unpadded"),
        ("epsilon", c_float),
    )


class LayerNorm(Structure):
    _fields_ = (
        *_fields(RowsStruct, "x y"),
        *_fields(c_void_p, "gains bias"),
        ("unpadded", c_int32),
        ("epsilon", c_float),
    )


class Activate(Structure):
    _fields_ = (("x", RowsStruct), ("activation", c_int32))


class Gate(Structure):
    _fields_ = (*_fields(RowsStruct, "x up"), ("activation", c_int32))


class ClampedGate(Structure):
    _fields_ = (*_fields(RowsStruct, "x up"), *_fields(c_float, "limit slope"))


class ScalarGate(Structure):
    _fields_ = (*_fields(RowsStruct, "x y"), ("weights", c_void_p))


class Softcap(Structure):
    _fields_ = (("x", RowsStruct), ("cap", c_float))


class Hadamard(Structure):
    _fields_ = (("x", RowsStruct), ("block", c_int32))


class Quantise(Structure):
    _fields_ = (("x", RowsStruct), ("y", c_void_p), ("as_weights", c_int32))


class QuantiseShorts(Structure):
    _fields_ = (("x", RowsStruct), ("y", c_void_p))


class QuantiseBlocks(Structure):
    _fields_ = (("x", RowsStruct), ("y", BlockRowsStruct), ("layout", LayoutStruct))


class Rope(Structure):
    _fields_ = (
        ("x", RowsStruct),
        *_fields(c_void_p, "angles axes"),
        *_fields(c_int32, "head_size pairs"),
    )


class StoreKv(Structure):
    _fields_ = (*_fields(RowsStruct, "keys values"), ("cache", KvCacheStruct))


class MergeAttention(Structure):
    _fields_ = (("y", RowsStruct), ("cache", KvCacheStruct), ("sinks", c_void_p))


class Attention(Structure):
    _fields_ = (
        ("queries", RowsStruct),
        ("cache", KvCacheStruct),
        *_fields(c_float, "scale softcap"),
    )


class Matmul(Structure):
    _fields_ = (
        ("x", c_void_p),
        ("x_stride", c_int64),
        ("y", RowsStruct),
        ("matrix", MatrixStruct),
        ("bias", c_void_p),
        ("accumulate", c_int32),
    )


class BlockMatmul(Structure):
    _fields_ = (
        ("x", BlockRowsStruct),
        ("y", RowsStruct),
        ("matrix", BlockMatrixStruct),
        ("bias", c_void_p),
        ("accumulate", c_int32),
    )


class ThinMatmul(Structure):
    _fields_ = (*_fields(RowsStruct, "x y"), ("panels", c_void_p), ("accumulate", c_int32))


class Route(Structure):
    _fields_ = (
        ("scores", RowsStruct),
        ("choices", ChoicesStruct),
        ("bias", c_void_p),
        *_fields(c_int32, "sigmoid normalised"),
    )


class Dispatch(Structure):
    _fields_ = (("choices", ChoicesStruct), *_fields(c_void_p, "sorted indices groups"))


class Combine(Structure):
    _fields_ = (
        *_fields(RowsStruct, "x y"),
        ("choices", ChoicesStruct),
        ("factors", c_void_p),
        ("accumulate", c_int32),
    )


class Convolve(Structure):
    _fields_ = (
        ("x", RowsStruct),
        ("state", StateStruct),
        *_fields(c_void_p, "weights bias"),
        *_fields(c_int32, "taps activation"),
    )


class Discretise(Structure):
    _fields_ = (
        *_fields(RowsStruct, "steps strengths"),
        *_fields(c_void_p, "bias rates"),
        ("delta_rule", c_int32),
    )


class Scan(Structure):
    _fields_ = (
        *_fields(RowsStruct, "queries keys values decays strengths"),
        ("state", StateStruct),
        ("skips", c_void_p),
        *_fields(c_int32, "key_size value_size delta_rule tiled"),
    )


class Op(Structure):
    _fields_ = (*_fields(c_int32, "kind stage_length"), *_fields(c_void_p, "batch arguments"))


ROW_WISE: tuple[type[Structure], ...] = (
    Embed,
    EmbedBlocks,
    Gather,
    Scatter,
    Add,
    Unpad,
    Scale,
    RmsNorm,
    LayerNorm,
    Activate,
    Gate,
    ClampedGate,
    ScalarGate,
    Softcap,
    Hadamard,
    Quantise,
    QuantiseShorts,
    QuantiseBlocks,
    Rope,
    StoreKv,
    MergeAttention,
    Route,
    Combine,
    Discretise,
)
KINDS: tuple[type[Structure], ...] = (
    *ROW_WISE,
    Attention,
    Matmul,
    BlockMatmul,
    ThinMatmul,
    Dispatch,
    Convolve,
    Scan,
)


def quantised_row(width: int) -> np.dtype[np.void]:
    run = np.dtype([("start", np.int16, 2), ("values", np.int8, RUN)])
    return np.dtype([("scale", np.float32), ("sum", np.int32), ("runs", run, (width // RUN,))])


def short_row(width: int) -> np.dtype[np.void]:
    return np.dtype([("scale", np.float32), ("values", np.int16, width)])

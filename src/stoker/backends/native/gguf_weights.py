"""Matrices that are stored in ggml's blocks, whose own numbers are reordered into panels."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from stoker.backends.native.arrays import Floats, pad, pad_groups, padded
from stoker.backends.native.ggml_blocks import BLOCK_TYPES, Bytes
from stoker.backends.native.layouts import pack_blocks
from stoker.backends.native.operands import BlockMatrix, joined
from stoker.backends.native.ops import BLOCK, PANEL, SUPER_BLOCK
from stoker.backends.native.projections import Projection
from stoker.backends.weight_cache import NamedTensors
from stoker.core.errors import ModelError
from stoker.formats.ggml_types import GGML_TYPES
from stoker.formats.gguf import read_gguf
from stoker.formats.gguf_data import FLOAT_TYPES, as_q8_0, dequantise
from stoker.formats.ollama_gguf import has_ollamas_layout
from stoker.models.gguf_tensors import GgufTensors
from stoker.models.tensors import DecoderTensors

log = logging.getLogger(__name__)

SAME_SIZE = 1.1
_WEIGHTS_AT_ONCE = 2**19


def quantised_file(source: DecoderTensors | None) -> GgufTensors | None:
    """The source, if it is a GGUF file that has any blocks."""
    if isinstance(source, GgufTensors) and set(source.types.values()) - FLOAT_TYPES:
        return source
    return None


def kept_as(kind: str) -> str:
    """A type that has no layout of its own is rounded to 8 bits."""
    return kind if kind in BLOCK_TYPES else "Q8_0"


def mention_other_sizes(source: GgufTensors) -> None:
    """Names the types that take another size in memory than in the file."""
    changes = []
    for kind in sorted({source.types[name] for name in source.matrices}):
        stored = 8 * GGML_TYPES[kind].block_bytes / GGML_TYPES[kind].block_weights
        held = 8 * BLOCK_TYPES[kept_as(kind)].layout.row_bytes(SUPER_BLOCK) / SUPER_BLOCK
        if kind not in BLOCK_TYPES or held > SAME_SIZE * stored:
            changes.append(f"{kind} is {'widened' if held > stored else 'rounded'} to {held:.1f}")
    if changes:
        has_choice = not has_ollamas_layout(read_gguf(source.origin))
        log.info(
            "The kernels lack some types in %s, so %s bits a weight.%s",
            source.origin,
            ", ".join(changes),
            " `--backend llamacpp` keeps them as they are." if has_choice else "",
        )


def pack_ggml(rows: Bytes, kind: str) -> BlockMatrix | None:
    """From a matrix as ggml stores it. None if a scale is not a number."""
    ggml, (layout, split, scale) = GGML_TYPES[kind], BLOCK_TYPES[kind]
    inputs = padded(rows.shape[1] // ggml.block_bytes * ggml.block_weights)
    # In every type, a block of zero bytes has weights of zero.
    rows = pad(pad_groups(rows, rows.shape[1], inputs // ggml.block_weights * ggml.block_bytes, 1))
    panels = np.empty((len(rows) // PANEL, PANEL * layout.row_bytes(inputs)), np.uint8)
    step = max(_WEIGHTS_AT_ONCE // inputs // PANEL, 1)
    for start in range(0, len(panels), step):
        some = rows[start * PANEL : (start + step) * PANEL]
        if not (blocks := split(some.reshape(-1, ggml.block_bytes))).finite:
            return None
        panels[start : start + step] = pack_blocks(layout, blocks, len(some))
    return BlockMatrix(panels, np.full(len(rows), scale, np.float32), layout)


def block_matrices(
    source: DecoderTensors, projection: Projection, factors: Floats | None
) -> NamedTensors:
    """Neighbouring modules of one type become one matrix. `factors` multiply the outputs."""
    name, starts = projection.name, [0]
    for kind, alike in groupby(
        projection.modules, lambda at: kept_as(source.types[f"{at}.weight"])
    ):
        part = replace(projection, modules=tuple(alike))
        start, outputs = starts[-1], part.outputs(source.shapes)
        matrix = joined(_packed_lots(source, part, kind), outputs)
        if factors is not None:
            matrix.scales[:outputs] *= factors[start : start + outputs]
        yield from matrix.stored_as(f"{name}.{start}")
        starts.append(start + outputs)
    yield f"{name}.starts", np.array(starts[:-1])


def _packed_lots(
    source: DecoderTensors, projection: Projection, kind: str
) -> Iterator[BlockMatrix]:
    for _, name, lot in projection.lots(source.shapes):
        rows = projection.pad_outputs(_rows(source, name, lot))
        if not (matrix := pack_ggml(rows, kind)):
            module = name.removesuffix(".weight")
            raise ModelError(
                f"{source.origin} is damaged: {module} has a scale that is infinite or not a "
                "number. Download it again."
            )
        yield BlockMatrix(
            matrix.panels[: len(rows) // PANEL], matrix.scales[: len(rows)], matrix.layout
        )


def _rows(source: DecoderTensors, name: str, lot: slice) -> Bytes:
    rows, kind = source.read_raw(name, lot), source.types[name]
    if kind in BLOCK_TYPES:
        return rows
    _, inputs = source.shapes[name]
    step, whole_blocks = max(_WEIGHTS_AT_ONCE // inputs, 1), padded(inputs, BLOCK)
    parts = (dequantise(rows[at : at + step], kind) for at in range(0, len(rows), step))
    return np.concatenate([as_q8_0(pad_groups(x, inputs, whole_blocks, 1)) for x in parts])

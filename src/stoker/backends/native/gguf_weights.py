"""Matrices from a quantised GGUF file, whose own numbers are reordered into panels."""

import logging
from collections.abc import Callable
from itertools import groupby

import numpy as np

from stoker.backends.native.arrays import Floats, pad, pad_groups, padded
from stoker.backends.native.ggml_blocks import BLOCK_TYPES, Bytes
from stoker.backends.native.layouts import pack_blocks
from stoker.backends.native.operands import BlockMatrix
from stoker.backends.native.ops import BLOCK, PANEL, SUPER_BLOCK
from stoker.backends.native.weights import Converter
from stoker.backends.weight_cache import NamedTensors
from stoker.core.errors import ModelError
from stoker.formats.ggml_types import GGML_TYPES
from stoker.formats.gguf_data import FLOAT_TYPES, as_q8_0, dequantise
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
    for kind in sorted({source.types[name] for name, shape in source.shapes.items() if shape[1:]}):
        stored = 8 * GGML_TYPES[kind].block_bytes / GGML_TYPES[kind].block_weights
        held = 8 * BLOCK_TYPES[kept_as(kind)].layout.row_bytes(SUPER_BLOCK) / SUPER_BLOCK
        if kind not in BLOCK_TYPES or held > SAME_SIZE * stored:
            changes.append(f"{kind} is {'widened' if held > stored else 'rounded'} to {held:.1f}")
    if changes:
        log.info(
            "The kernels lack some types in %s, so %s bits a weight. `--backend llamacpp` keeps "
            "them as they are.",
            source.file.parts[0],
            ", ".join(changes),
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


class GgufConverter(Converter):
    _source: GgufTensors

    @property
    def kind(self) -> str:
        return "blocks-full" if self._precision == "full" else "blocks"

    def _attention_matrices(self, at: str, gains: Floats, balance: Floats) -> NamedTensors:
        names = [f"{at}.{part}_proj" for part in "qkv"]
        yield from self._fused(f"{at}.qkv_proj", names, self._pad_heads, self._pad_heads(balance))
        yield from self._table(f"{at}.o_proj", None)

    def _mlp_matrices(self, at: str, gains: Floats, output_gains: Floats | None) -> NamedTensors:
        yield from self._fused(f"{at}.gate_up_proj", [f"{at}.gate_proj", f"{at}.up_proj"], pad)
        yield from self._table(f"{at}.down_proj", None)

    def _table(self, name: str, gains: Floats | None) -> NamedTensors:
        return self._pack(name, self._rows(name), self._kind(name)).stored_as(name)

    def _fused(
        self,
        name: str,
        parts: list[str],
        pad_part: Callable[[Bytes], Bytes],
        factors: Floats | None = None,
    ) -> NamedTensors:
        """Neighbours of one type become one matrix. `factors` multiply the outputs."""
        starts = [0]
        for kind, alike in groupby(parts, self._kind):
            start, rows = starts[-1], np.concatenate([pad_part(self._rows(each)) for each in alike])
            matrix = self._pack(name, rows, kind)
            if factors is not None:
                matrix.scales[: len(rows)] *= factors[start : start + len(rows)]
            yield from matrix.stored_as(f"{name}.{start}")
            starts.append(start + len(rows))
        yield f"{name}.starts", np.array(starts[:-1])

    def _pack(self, name: str, rows: Bytes, kind: str) -> BlockMatrix:
        if matrix := pack_ggml(rows, kind):
            return matrix
        raise ModelError(
            f"{self._source.file.parts[0]} is damaged: {name} has a scale that is infinite or not "
            "a number. Download it again."
        )

    def _kind(self, name: str) -> str:
        return kept_as(self._source.types[f"{name}.weight"])

    def _rows(self, name: str) -> Bytes:
        self._begin(name)
        rows, kind = self._source.read_raw(f"{name}.weight"), self._source.types[f"{name}.weight"]
        if kind in BLOCK_TYPES:
            return rows
        _, inputs = self._source.shapes[f"{name}.weight"]
        step, whole_blocks = max(_WEIGHTS_AT_ONCE // inputs, 1), padded(inputs, BLOCK)
        parts = (dequantise(rows[at : at + step], kind) for at in range(0, len(rows), step))
        return np.concatenate([as_q8_0(pad_groups(x, inputs, whole_blocks, 1)) for x in parts])

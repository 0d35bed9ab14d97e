"""Runs a compiled graph that holds its own KV cache, one sequence at a time.

Each sequence has an inference request, in which OpenVINO keeps its state on the device. How that
state is laid out is the graph's own business, so it is only ever copied whole.
"""

import io
import itertools
import math
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from stoker.backends.pages import one_segment
from stoker.backends.sizing import CacheSize
from stoker.backends.unpaged import UnpagedCapacity
from stoker.core.backend import Chunk, Handle, Limits, Logits, Segment
from stoker.core.memory import release_free_memory

_SEQUENCES = 64


def state_bytes_per_token(graph: ov.Model) -> int:
    """As float32, though a device may hold less. Only the batch and token axes are dynamic."""
    shapes = (variable.info.data_shape for variable in graph.get_variables())
    return 4 * sum(
        math.prod(axis.get_length() for axis in shape if axis.is_static) for shape in shapes
    )


@dataclass(slots=True)
class _PlainSequence:
    request: ov.InferRequest
    length: int = 0

    def read(self) -> dict[str, NDArray[Any]]:
        states = self.request.query_state() if self.length else []
        return {state.name: state.state.data for state in states}

    def write(self, arrays: Mapping[str, NDArray[Any]], length: int) -> None:
        for state in self.request.query_state() if length else []:
            state.state = ov.Tensor(arrays[state.name])
        self.length = length


class PlainBackend(UnpagedCapacity):
    def __init__(
        self, compiled: ov.CompiledModel, size: CacheSize, batch_tokens: int, fingerprint: str
    ) -> None:
        self.fingerprint = fingerprint
        self.limits = Limits(
            context=size.context,
            vocabulary=compiled.output(0).partial_shape[-1].get_length(),
            capacity=size.capacity,
            max_handles=_SEQUENCES,
            batch_tokens=batch_tokens,
            memory=size.memory,
            max_growth=size.max_growth,
            token_bytes=size.token_bytes,
            max_draft_tokens=0,
            needs_checkpoints=True,
        )
        self._compiled = compiled
        self._inputs = {port.any_name for port in compiled.inputs}
        self._sequences: dict[Handle, _PlainSequence] = {}
        self._handles = map(Handle, itertools.count())

    def create(self) -> Handle:
        handle = next(self._handles)
        self._sequences[handle] = _PlainSequence(self._compiled.create_infer_request())
        return handle

    def resume_point(self, handle: Handle, position: int) -> int:
        return position if position == self._sequences[handle].length else 0

    def fork(self, source: Handle, length: int) -> Handle:
        assert length == self._sequences[source].length, "not a resume point"
        handle = self.create()
        self._sequences[handle].write(self._sequences[source].read(), length)
        return handle

    def truncate(self, handle: Handle, length: int) -> None:
        assert length == self._sequences[handle].length, "not a resume point"

    def free(self, handle: Handle) -> None:
        del self._sequences[handle]

    def resize(self, growth: int) -> None:
        self._growth = growth
        release_free_memory()

    def forward(self, chunks: Sequence[Chunk]) -> Logits:
        return np.concatenate([self._run(chunk) for chunk in chunks])

    def segments(self, handle: Handle, saved: int, end: int) -> list[Segment]:
        return one_segment(saved, end)

    def export(self, handle: Handle, segment: Segment) -> bytes:
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **self._sequences[handle].read())
        return file.getvalue()

    def restore(self, handle: Handle, segment: Segment, state: bytes) -> bool:
        try:
            with np.load(io.BytesIO(state)) as saved:
                arrays = dict(saved)
        except (zipfile.BadZipFile, ValueError, EOFError):
            return False
        self._sequences[handle].write(arrays, segment.end)
        return True

    def _run(self, chunk: Chunk) -> Logits:
        sequence, count = self._sequences[chunk.handle], len(chunk.tokens)
        start, sequence.length = sequence.length, sequence.length + count
        inputs = {
            "input_ids": np.array(chunk.tokens, np.int32),
            "position_ids": np.arange(start, sequence.length, dtype=np.int32),
            # The kernels cannot take an empty batch.
            "rows": np.arange(count - max(chunk.logit_count, 1), count, dtype=np.int32),
            "attention_mask": np.ones((1, sequence.length), np.int64),
            "beam_idx": np.zeros(1, np.int32),
        }
        outputs = sequence.request.infer(
            {name: inputs[name] for name in self._inputs}, share_outputs=True
        )
        logits: Logits = outputs[0]
        return logits[: chunk.logit_count]

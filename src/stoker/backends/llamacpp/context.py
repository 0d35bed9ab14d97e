"""A llama.cpp context: numbered slots for sequences, whose tokens share one array of cells."""

import ctypes
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from stoker.backends.llamacpp.native import ThreadPool
from stoker.core.backend import Logits
from stoker.core.errors import ModelError, OutOfMemoryError
from stoker.formats.llamacpp import LlamaModel, take_error, with_fields

State: TypeAlias = NDArray[np.uint8]
"""What a slot held, in llama.cpp's own format. It records the tokens' positions."""

_TO_THE_END = -1


@dataclass(frozen=True, slots=True)
class Run:
    """Consecutive tokens of one slot."""

    slot: int
    start: int
    tokens: Sequence[int]
    rows: int


@dataclass(frozen=True, slots=True)
class Kernels:
    model: LlamaModel
    threads: int
    batch_tokens: int
    exact: bool
    """Attention in float32. Flash attention rounds its sums to 16 bits."""


class Context:
    def __init__(self, kernels: Kernels, cells: int, slots: int, **parameters: Any) -> None:
        batch_tokens = max(kernels.batch_tokens, slots)  # With fewer, llama.cpp aborts.
        settings = {
            "n_ctx": max(cells, batch_tokens),
            "n_batch": batch_tokens,
            "n_ubatch": batch_tokens,
            "n_seq_max": slots,
            "n_threads": kernels.threads,
            "n_threads_batch": kernels.threads,
            "kv_unified": True,
            "swa_full": False,
        }
        if kernels.exact:
            settings["flash_attn_type"] = llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
            settings["type_k"] = settings["type_v"] = llama_cpp.GGML_TYPE_F32
        self._pointer = _open(kernels.model, settings | parameters)
        self.cells: int = llama_cpp.llama_n_ctx(self._pointer)
        self._vocabulary = kernels.model.vocabulary_size
        self._memory = llama_cpp.llama_get_memory(self._pointer)
        decodes = self._memory and not llama_cpp.llama_model_has_encoder(kernels.model.pointer)
        self._process = llama_cpp.llama_decode if decodes else llama_cpp.llama_encode
        self._batch = _Batch(batch_tokens, slots)
        pool = ThreadPool(kernels.threads)
        pool.attach(self._pointer)
        self.close = weakref.finalize(self, _free, self._pointer, pool, kernels.model)
        self.close.atexit = False

    def run(self, runs: Iterable[Run]) -> int:
        """One pass through the model. Returns how many rows were wanted."""
        rows = self._batch.fill(runs)
        take_error()
        if code := self._process(self._pointer, self._batch.structure):
            raise ModelError(f"llama.cpp failed with code {code}: {take_error()}.")
        return rows

    def logits(self, rows: int) -> Logits:
        """A view of llama.cpp's own buffer, which the next pass overwrites."""
        if not rows:
            llama_cpp.llama_synchronize(self._pointer)  # The scheduler times each pass.
            return np.empty((0, self._vocabulary), np.float32)
        address = ctypes.addressof(llama_cpp.llama_get_logits(self._pointer).contents)
        buffer: Any = (ctypes.c_float * (rows * self._vocabulary)).from_address(address)
        buffer.owner = self
        return np.frombuffer(buffer, np.float32).reshape(rows, -1)

    def pooled(self, slot: int, width: int) -> NDArray[np.float32]:
        vector = llama_cpp.llama_get_embeddings_seq(self._pointer, slot)
        return np.frombuffer(ctypes.string_at(vector, 4 * width), np.float32)

    def share(self, source: int, target: int, start: int = 0, end: int = _TO_THE_END) -> None:
        """Adds a range of one slot's cells to another. Nothing is copied."""
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, start, end)

    def remove(self, slot: int, start: int = 0) -> None:
        if not llama_cpp.llama_memory_seq_rm(self._memory, slot, start, _TO_THE_END):
            raise ModelError(f"llama.cpp cannot take this model's state back to token {start}.")

    def move(self, source: int, target: int) -> None:
        self.share(source, target)
        self.remove(source)

    def clear(self) -> None:
        llama_cpp.llama_memory_clear(self._memory, False)

    def positions(self, slot: int) -> range:
        first = llama_cpp.llama_memory_seq_pos_min(self._memory, slot)
        return range(first, llama_cpp.llama_memory_seq_pos_max(self._memory, slot) + 1)

    def state_bytes(self, slot: int, *, partial: bool = False) -> int:
        """`partial` counts only recurrent and sliding-window layers, if the model has any."""
        return int(llama_cpp.llama_state_seq_get_size_ext(self._pointer, slot, _flags(partial)))

    def save(self, slot: int, *, partial: bool = False) -> State:
        state = np.empty(self.state_bytes(slot, partial=partial), np.uint8)
        arguments = _bytes(state), len(state), slot, _flags(partial)
        if not llama_cpp.llama_state_seq_get_data_ext(self._pointer, *arguments):
            raise ModelError(f"llama.cpp cannot copy a sequence's state: {take_error()}.")
        return state

    def load(self, slot: int, state: State, *, partial: bool = False) -> bool:
        """Into an empty slot, unless it is `partial`. Unusable state leaves the slot empty."""
        arguments = _bytes(state), len(state), slot, _flags(partial)
        read = llama_cpp.llama_state_seq_set_data_ext(self._pointer, *arguments)
        if read and read == len(state):
            return True
        self.remove(slot)
        return False


class _Batch:
    """A `llama_batch` over NumPy arrays, so that a run is written in five assignments."""

    def __init__(self, size: int, slots: int) -> None:
        self._tokens = np.zeros(size, np.int32)
        self._positions = np.zeros(size, np.int32)
        self._wanted = np.zeros(size, np.int8)
        self._slot_counts = np.ones(size, np.int32)
        self._slot_pointers = np.zeros(size, np.uintp)
        self._slots = np.arange(slots, dtype=np.int32)
        self._first_slot = self._slots.ctypes.data
        self.structure = llama_cpp.llama_batch()
        arrays: dict[str, NDArray[Any]] = {
            "token": self._tokens,
            "pos": self._positions,
            "logits": self._wanted,
            "n_seq_id": self._slot_counts,
            "seq_id": self._slot_pointers,
        }
        for name, array in arrays.items():
            setattr(self.structure, name, array.ctypes.data_as(type(getattr(self.structure, name))))

    def fill(self, runs: Iterable[Run]) -> int:
        end = rows = 0
        self._wanted[:] = 0
        for run in runs:
            start, end = end, end + len(run.tokens)
            self._tokens[start:end] = run.tokens
            self._positions[start:end] = np.arange(run.start, run.start + end - start)
            self._slot_pointers[start:end] = self._first_slot + run.slot * self._slots.itemsize
            self._wanted[end - run.rows : end] = 1
            rows += run.rows
        assert end <= len(self._tokens), "llama.cpp would read past the batch"
        self.structure.n_tokens = end
        return rows


def _open(model: LlamaModel, parameters: dict[str, Any]) -> int:
    settings = with_fields(llama_cpp.llama_context_default_params(), parameters)
    take_error()
    if pointer := llama_cpp.llama_init_from_model(model.pointer, settings):
        return int(pointer)
    reason = take_error()
    if "alloc" in reason:
        raise OutOfMemoryError(
            f"llama.cpp has no memory for {settings.n_ctx} tokens of context: {reason}. "
            "Lower --context or --memory."
        )
    raise ModelError(f"llama.cpp cannot run this model: {reason}.")


def _free(context: int, pool: ThreadPool, _: LlamaModel) -> None:
    """Takes the model only to keep it alive until now."""
    llama_cpp.llama_free(context)
    pool.close()


def _flags(partial: bool) -> int:
    return llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY if partial else 0


def _bytes(state: State) -> Any:
    return state.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))

"""The shared library of kernels: loading it, choosing an instruction set, and its threads."""

import ctypes
import weakref
from functools import cache

from stoker.backends.native import ops
from stoker.backends.native.kernels.build import FOLDER, library_name, sources_hash
from stoker.core.errors import BackendUnavailableError, ModelError

INSTRUCTION_SETS = ("AVX-512 VNNI", "AVX-VNNI", "AVX2", "Arm dot product", "portable C")
"""The fastest first. They all give the same bits."""


class KernelRunner:
    """Runs lists of operations on `threads` threads, the caller's among them, without the GIL."""

    def __init__(self, threads: int, instruction_set: str | None = None) -> None:
        instruction_set = instruction_set or supported_instruction_sets()[0]
        self._library = _library()
        self._kernels = self._library.stoker_kernels(instruction_set.encode())
        if not self._kernels:
            raise BackendUnavailableError(f"This processor lacks {instruction_set}.")
        self._pool = self._library.stoker_start_pool(threads) if 0 < threads < 2**16 else None
        if not self._pool:
            raise ModelError(f"The system does not start {threads} threads. Lower --threads.")
        weakref.finalize(self, self._library.stoker_stop_pool, self._pool)

    def run(self, listed: "ctypes.Array[ops.Op]") -> None:
        self._library.stoker_run(self._pool, self._kernels, listed, len(listed))


def supported_instruction_sets() -> list[str]:
    """Raises if the library does not load."""
    return [name for name in INSTRUCTION_SETS if _library().stoker_kernels(name.encode())]


@cache
def _library() -> ctypes.CDLL:
    pointer, integer = ctypes.c_void_p, ctypes.c_int
    try:
        library = ctypes.CDLL(str(FOLDER / library_name()))
        library.stoker_kernels.argtypes = [ctypes.c_char_p]
        library.stoker_start_pool.argtypes = [integer]
        library.stoker_stop_pool.argtypes = [pointer]
        library.stoker_run.argtypes = [pointer, pointer, pointer, integer]
        library.stoker_kernels.restype = library.stoker_start_pool.restype = pointer
        library.stoker_sources.restype = ctypes.c_uint32
        if library.stoker_sources() != sources_hash():  # As in a checkout after `git pull`.
            raise OSError("they were built from other sources")
    except (OSError, AttributeError) as error:
        raise BackendUnavailableError(
            f"Stoker's own kernels do not load ({error}). Installing Stoker again rebuilds them."
        ) from None
    return library

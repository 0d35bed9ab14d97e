"""The functions of ggml and llama.cpp that llama-cpp-python leaves unbound."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from typing import Any

from llama_cpp import llama_cpp as binding

_CPU, _GPU, _INTEGRATED_GPU = 0, 1, 2
"""ggml's kinds of device."""
_POOL_PARAMETERS_BYTES = 4096
"""More than `struct ggml_threadpool_params` takes."""


@dataclass(frozen=True, slots=True)
class Gpu:
    name: str
    """Such as CUDA0."""
    family: str
    """Such as CUDA."""
    integrated: bool
    pointer: int

    def free_bytes(self) -> int:
        free, total = c_size_t(), c_size_t()
        size = POINTER(c_size_t)
        _bind("ggml_backend_dev_memory", None, c_void_p, size, size)(self.pointer, free, total)
        return free.value


def list_gpus() -> list[Gpu]:
    binding.llama_backend_init()
    count = _bind("ggml_backend_dev_count", c_size_t)()
    devices = map(_bind("ggml_backend_dev_get", c_void_p, c_size_t), range(count))
    return [
        Gpu(
            _bind("ggml_backend_dev_name", c_char_p, c_void_p)(device).decode(),
            _bind("ggml_backend_reg_name", c_char_p, c_void_p)(_registry(device)).decode(),
            kind == _INTEGRATED_GPU,
            device,
        )
        for device in devices
        if (kind := _bind("ggml_backend_dev_type", c_int, c_void_p)(device))
        in (_GPU, _INTEGRATED_GPU)
    ]


class ThreadPool:
    """Without one, a build that lacks OpenMP starts and joins its threads for every token."""

    def __init__(self, threads: int) -> None:
        parameters = ctypes.create_string_buffer(_POOL_PARAMETERS_BYTES)
        _bind("ggml_threadpool_params_init", None, c_void_p, c_int)(parameters, threads)
        self._pointer = _of_processor("ggml_threadpool_new", c_void_p, c_void_p)(parameters)

    def attach(self, context: int) -> None:
        attach = _bind("llama_attach_threadpool", None, c_void_p, c_void_p, c_void_p)
        attach(context, self._pointer, self._pointer)

    def close(self) -> None:
        _of_processor("ggml_threadpool_free", None, c_void_p)(self._pointer)


def _registry(device: int) -> int:
    return int(_bind("ggml_backend_dev_backend_reg", c_void_p, c_void_p)(device))


def _of_processor(name: str, result: Any, *arguments: Any) -> Any:
    """The processor's kernels may be in a library that ggml chose at run time."""
    registry = _registry(_bind("ggml_backend_dev_by_type", c_void_p, c_int)(_CPU))
    find = _bind("ggml_backend_reg_get_proc_address", c_void_p, c_void_p, c_char_p)
    return ctypes.CFUNCTYPE(result, *arguments)(find(registry, name.encode()))


@cache
def _bind(name: str, result: Any, *arguments: Any) -> Any:
    libraries = (
        binding.load_shared_library(library, binding._base_path)
        for library in ("llama", "ggml", "ggml-base")
    )
    owner = next(library for library in libraries if hasattr(library, name))
    return ctypes.CFUNCTYPE(result, *arguments)((name, owner))

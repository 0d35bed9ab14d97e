"""GGUF files on llama.cpp's kernels, through llama-cpp-python's low-level binding."""

from stoker.backends.llamacpp.loading import load_gguf

__all__ = ["load_gguf"]

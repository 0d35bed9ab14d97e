"""The default back end. Python describes a model as a list of operations, and our C runs it."""

from stoker.backends.native.loading import load_gguf, load_safetensors

__all__ = ["load_gguf", "load_safetensors"]

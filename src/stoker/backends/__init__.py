"""Tokens in, logits out: one package for each library, imported only when a model needs it."""

from stoker.core.backend import Backend
from stoker.core.models import LoadOptions, ModelSource


def load_backend(source: ModelSource, options: LoadOptions) -> Backend:
    from stoker.backends.openvino import load_safetensors

    return load_safetensors(source.path, options)

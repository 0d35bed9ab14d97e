"""Embedding and reranking models on the kernels. Texts lie along one axis, with no padding."""

from stoker.backends.native.encoder.loading import (
    check_native_encoder,
    load_native_encoder,
    size_native_encoder,
)

__all__ = ["check_native_encoder", "load_native_encoder", "size_native_encoder"]

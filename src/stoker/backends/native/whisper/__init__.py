"""Whisper, on Stoker's own kernels."""

from stoker.backends.native.whisper.loading import check_whisper, load_whisper

__all__ = ["check_whisper", "load_whisper"]

"""Opening a GGUF file in llama.cpp, for the tokenizer and the back end. Needs the `gguf` extra."""

import logging
import os
import re
import threading
import weakref
from typing import Any

import llama_cpp

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.formats.gguf import Gguf

log = logging.getLogger(__name__)

_DEBUG, _ERROR, _CONTINUED = 1, 4, 5
"""ggml's log levels."""
_PREAMBLE = re.compile(r"^(\w+: )?(error loading model[\w ]*: )*")
_OLLAMA_BLOB = re.compile(r"sha256-[0-9a-f]{64}")
_LONGEST_REASON = 300
_thread = threading.local()


class LlamaModel:
    """Freed when the last reference to it goes."""

    def __init__(self, file: Gguf, **parameters: Any) -> None:
        settings = with_fields(llama_cpp.llama_model_default_params(), parameters)
        take_error()
        self.pointer = llama_cpp.llama_model_load_from_file(os.fsencode(file.parts[0]), settings)
        if not self.pointer:
            raise _refusal(file, take_error())
        self.vocabulary = llama_cpp.llama_model_get_vocab(self.pointer)
        self.vocabulary_size: int = llama_cpp.llama_vocab_n_tokens(self.vocabulary)
        # At exit, another thread may still be using it.
        weakref.finalize(self, llama_cpp.llama_model_free, self.pointer).atexit = False


def with_fields(structure: Any, values: dict[str, Any]) -> Any:
    """ctypes would take a field that the structure lacks, and say nothing."""
    for name, value in values.items():
        getattr(type(structure), name).__set__(structure, value)
    return structure


def take_error() -> str:
    """The first error that llama.cpp logged on this thread since the last call. Others echo it."""
    message = _PREAMBLE.sub("", vars(_thread).pop("error", ""))
    return " ".join(message.split())[:_LONGEST_REASON].rstrip(".") or "no reason was given"


def _refusal(file: Gguf, reason: str) -> ModelError:
    path = file.parts[0]
    if _OLLAMA_BLOB.fullmatch(path.name):
        return UnsupportedModelError(
            f"llama.cpp cannot load {path}: {reason}. Some of Ollama's files load only in Ollama. "
            "Take a GGUF of the same model from Hugging Face."
        )
    if reason.startswith(("unknown model architecture", "unsupported model architecture")):
        return UnsupportedModelError(
            f"{path} has the architecture {file.architecture!r}, which llama-cpp-python "
            f"{llama_cpp.__version__} does not run. Serve the model's safetensors instead."
        )
    if "alloc" in reason:
        return ModelError(
            f"llama.cpp has no memory for {path}: {reason}. Choose a smaller quantisation, or "
            "put fewer layers on a GPU, as in --device gpu@16."
        )
    return ModelError(f"llama.cpp cannot load {path}: {reason}. Take another conversion of it.")


def _on_log(level: int, text: bytes, _: object) -> None:
    if level in (_DEBUG, _CONTINUED):
        return  # A line for each tensor and each special token, and dots for progress.
    message = text.decode(errors="replace").strip()
    if level == _ERROR:
        vars(_thread).setdefault("error", message)
    if message:
        log.debug("llama.cpp: %s", message)


_LOG_CALLBACK = llama_cpp.llama_log_callback(_on_log)
llama_cpp.llama_log_set(_LOG_CALLBACK, None)

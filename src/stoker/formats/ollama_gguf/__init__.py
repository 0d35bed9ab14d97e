"""GGUF files from Ollama's own converter, restated as llama.cpp's would have written them."""

from dataclasses import replace

from stoker.core.errors import ModelError
from stoker.formats.gguf import Gguf
from stoker.formats.ollama_gguf.layouts import RESTATEMENTS
from stoker.formats.ollama_gguf.signs import (
    MEDIA,
    has_ollamas_layout,
    holds_vision,
    is_ollamas_embeddinggemma,
)
from stoker.formats.ollama_gguf.towers import as_mmproj, holds_known_tower

__all__ = [
    "as_mmproj",
    "has_ollamas_layout",
    "holds_known_tower",
    "holds_vision",
    "is_ollamas_embeddinggemma",
    "refuse_ollamas_layout",
    "standardised",
]


def refuse_ollamas_layout(file: Gguf, reader: str = "llama.cpp cannot") -> None:
    if has_ollamas_layout(file):
        raise ModelError(
            f"It is in Ollama's own layout of {file.architecture!r}, which {reader} read. "
            "Take a GGUF of the same model from Hugging Face."
        )


def standardised(file: Gguf) -> Gguf:
    """The language model alone. A file from llama.cpp's converter comes back as it was."""
    if not (restate := RESTATEMENTS.get(file.architecture)):
        # The same names could hold rows in another order.
        refuse_ollamas_layout(file, reader="neither Stoker nor llama.cpp can")
        return file
    restated = restate(file)
    text = {name: each for name, each in restated.tensors.items() if not name.startswith(MEDIA)}
    return replace(restated, tensors=text)

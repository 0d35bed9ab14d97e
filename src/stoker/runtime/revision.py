"""Tells whether a model's files have changed.

The server reads the tokenizer and the template, and a worker reads the weights, perhaps days later.
They belong together only if the revision is the same before the first read and after the last.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from stoker.catalog.folders import gguf_stem
from stoker.core.encoder_card import folder_of
from stoker.core.errors import ModelError
from stoker.core.models import ModelSource

Revision: TypeAlias = frozenset[tuple[str, int, int]]
"""Each file's real path, size and time of writing."""

# Not every file, or a log or a note in the folder would reload the model.
_PART_OF_A_MODEL = re.compile(
    r"(.*config.*|modules|.*token.*|vocab|.*\.index|chat_template)\.json|(vocab|merges)\.txt"
    r"|.*\.(jinja|model|safetensors|bin|xml|pth?|npz)|.*\.onnx.*"
)


class ModelChangedError(ModelError):
    status = 503
    code = "model_changed"
    retry_after = 1

    def __init__(self, model_id: str) -> None:
        super().__init__(
            f"The files of {model_id} changed while it was loading. Try again once they are whole."
        )


def revision_of(source: ModelSource) -> Revision:
    stamps = set()
    with suppress(OSError):
        for path in _files(source):
            with suppress(OSError):  # It has just gone, which is a change too.
                status = path.stat()
                stamps.add((os.path.realpath(path), status.st_size, status.st_mtime_ns))
    return frozenset(stamps)


def _files(source: ModelSource) -> Iterator[Path]:
    if source.format == "gguf":
        stem = gguf_stem(source.path.name)
        yield from (path for path in source.path.parent.iterdir() if gguf_stem(path.name) == stem)
        return
    folder = folder_of(source.path)
    paths = [*folder.iterdir(), *folder.glob("*_Pooling/*"), *folder.glob("*_templates/*")]
    if source.format == "onnx":
        paths += source.path.parent.iterdir()
    yield from (path for path in paths if _PART_OF_A_MODEL.fullmatch(path.name))

"""Tells whether a model's files have changed.

The server reads the tokenizer and the template, and a worker reads the weights, perhaps days later.
They belong together only if the revision is the same before the first read and after the last.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from safetensors import SafetensorError, safe_open

from stoker.catalog.folders import inspect
from stoker.catalog.gguf_names import gguf_stem
from stoker.catalog.projectors import find_projector
from stoker.core.errors import ModelError
from stoker.core.models import ModelSource
from stoker.formats.encoder_card import folder_of
from stoker.formats.files import written_at
from stoker.formats.gguf import read_gguf

Revision: TypeAlias = frozenset[tuple[str, int, int]]
"""Each file's real path, size and time of writing."""

# Not every file, or a log or a note in the folder would reload the model.
_DESCRIPTION = re.compile(
    r"(.*config.*|modules|.*token.*|vocab|.*\.index|chat_template)\.json|(vocab|merges)\.txt"
    r"|.*\.(jinja|model)"
)
_WEIGHTS = re.compile(r".*\.(safetensors|bin|xml|onnx.*)")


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
                stamps.add((os.path.realpath(path), status.st_size, written_at(path, status)))
    return frozenset(stamps)


def is_half_written(source: ModelSource) -> bool:
    """As far as a file shows it without being loaded."""
    try:
        inspect(source.path, model_id=source.id, owner=source.owner)
        if source.projector:
            read_gguf(source.projector)
        for path in _files(source):
            if path.suffix == ".json":
                json.loads(path.read_bytes())
            elif path.suffix == ".safetensors":
                safe_open(path, "numpy")
    except (ModelError, OSError, ValueError, SafetensorError):
        return True
    return False


def _files(source: ModelSource) -> Iterator[Path]:
    if source.projector:
        yield source.projector
    if source.modelfile:
        yield from (source.path, source.modelfile.manifest)
        return
    if source.format == "gguf":
        stem = gguf_stem(source.path.name)
        yield from (path for path in source.path.parent.iterdir() if gguf_stem(path.name) == stem)
        if added := find_projector(source):
            yield added
        return
    folder = folder_of(source.path)
    paths = [*folder.iterdir(), *folder.glob("[0-9]_*/*"), *folder.glob("*_templates/*")]
    if source.format == "onnx":
        paths += source.path.parent.iterdir()
    yield from (path for path in paths if _DESCRIPTION.fullmatch(path.name))
    if source.format != "plugin":  # A plug-in may write files of its own there.
        yield from (path for path in paths if _WEIGHTS.fullmatch(path.name))

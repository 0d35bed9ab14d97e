"""Recognising models on disk."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from stoker.catalog.gguf import inspect_gguf
from stoker.core.errors import ModelError
from stoker.core.files import read_json, require_file, safetensors_files
from stoker.core.models import Format, ModelSource
from stoker.core.requests import Json

_GGUF_ENDING = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$", re.IGNORECASE)
_MARKS_OF_A_MODEL = ("config.json", "*.safetensors", "openvino_model.*", "*.onnx", "pytorch_model*")


def local_id(path: Path) -> str:
    """The name as the user sees it, so a symbolic link keeps its own."""
    return gguf_stem(os.path.basename(os.path.abspath(path)))  # noqa: PTH100, PTH119


def gguf_stem(name: str) -> str:
    """The same for every part of a split file."""
    return _GGUF_ENDING.sub("", name)


def is_gguf_model(name: str) -> bool:
    return bool(_GGUF_ENDING.search(name)) and "mmproj" not in name.lower()


def inspect(path: Path, *, model_id: str, owner: str) -> ModelSource:
    try:
        if path.is_dir() and not _holds_one_model(path):
            path = _only_gguf(path)
        if not path.is_dir():
            return inspect_gguf(path.absolute(), model_id=model_id, owner=owner)
        config = read_json(path / "config.json")
        kind, weights = _weights(path, config)
        statuses = [require_file(file).stat() for file in weights]
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    require_file(path / "tokenizer.json")
    created = int(max(status.st_mtime for status in statuses))
    size = sum(status.st_size for status in statuses)
    context = config.get("max_position_embeddings") or config.get("n_positions")
    return ModelSource(model_id, path.absolute(), kind, owner, created, size, context=context)


def entries(folder: Path) -> Iterator[tuple[str, Path]]:
    """The id and path of all that looks like a model, also in folders that only group models."""
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    yield from _gguf_files(folder).items()
    for path in paths:
        if path.is_dir():
            ggufs = _gguf_files(path)
            if _holds_one_model(path) or len(ggufs) == 1:
                yield path.name, path
            else:
                yield from ggufs.items()


def _holds_one_model(folder: Path) -> bool:
    """Repositories of GGUF files often carry a config.json too."""
    marks = _MARKS_OF_A_MODEL[1:] if _gguf_files(folder) else _MARKS_OF_A_MODEL
    return any(any(folder.glob(pattern)) for pattern in marks)


def _gguf_files(folder: Path) -> dict[str, Path]:
    paths = sorted(
        (path for path in folder.glob("[!.]*") if is_gguf_model(path.name)), reverse=True
    )
    return dict(sorted({gguf_stem(path.name): path for path in paths}.items()))


def _only_gguf(folder: Path) -> Path:
    files = list(_gguf_files(folder).values())
    if len(files) > 1:
        raise ModelError(
            f"{folder} holds several models. Name one, or serve all with --models-dir."
        )
    if not files:
        raise ModelError(
            f"{folder} holds no model: no config.json, safetensors, OpenVINO or GGUF file."
        )
    return files[0]


def _weights(folder: Path, config: Json) -> tuple[Format, list[Path]]:
    if "stoker_plugin" in config:
        return "plugin", [path for path in folder.iterdir() if path.is_file()]
    if any(folder.glob("openvino_model.*")):
        return "openvino", [folder / "openvino_model.xml", folder / "openvino_model.bin"]
    pickles = sorted(folder.glob("pytorch_model*.bin"))
    if pickles and not any(folder.glob("model*.safetensors*")):
        return "pickle", pickles
    return "safetensors", safetensors_files(folder)

"""Recognising models on disk."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from stoker.catalog.adapters import holds_only_an_adapter, inspect_adapter
from stoker.catalog.gguf import inspect_gguf
from stoker.catalog.gguf_names import gguf_stem, is_gguf_model
from stoker.catalog.projectors import find_projector, with_projector
from stoker.catalog.tasks import needs_export, task_of
from stoker.core.errors import ModelError
from stoker.core.extras import has_module
from stoker.core.models import Format, ModelSource, Task
from stoker.core.requests import Json
from stoker.formats import ctranslate2
from stoker.formats.encoder_card import folder_of
from stoker.formats.files import read_json, require_file
from stoker.formats.model_config import ModelConfig
from stoker.formats.onnx import external_data
from stoker.formats.sentence_transformers import read_encoder_card
from stoker.formats.tokenizer_config import vocabulary_files
from stoker.formats.weight_files import (
    has_safetensors,
    pickle_files,
    refuse_adapter,
    safetensors_files,
)
from stoker.formats.whisper_config import WhisperConfig

log = logging.getLogger(__name__)

_DEEPEST_MODEL = 2
"""As in publisher/repository, which is how LM Studio and many people file their models."""
_CONFIGS = ("config.json", "adapter_config.json")
_WEIGHTS = ("*.safetensors", "openvino_model.*", "*.onnx", "pytorch_model*")


def local_id(path: Path) -> str:
    """The name as the user sees it, so a symbolic link keeps its own."""
    return gguf_stem(os.path.basename(os.path.abspath(path)))  # noqa: PTH100, PTH119


def inspect(path: Path, *, model_id: str, owner: str) -> ModelSource:
    with contained(path):
        if path.is_dir() and not _holds_one_model(path):
            path = _only_gguf(path)
        if path.is_dir() and holds_only_an_adapter(path):
            return inspect_adapter(path.absolute(), model_id=model_id, owner=owner)
        if path.is_dir() or path.suffix.lower() == ".onnx":
            return _inspect_described(path.absolute(), model_id, owner)
        if path.suffix.lower() in (".safetensors", ".xml", ".json"):
            raise ModelError(f"{path} is one file of a model. Name its folder, {path.parent}.")
        stamps = (require_file(path).stat(), path.parent.stat())
        version = tuple((each.st_size, each.st_mtime_ns) for each in stamps)
        source = _inspect_gguf_once(path.absolute(), model_id, owner, version)
        return with_projector(source, find_projector(source))


@contextmanager
def contained(path: Path) -> Iterator[None]:
    """Whatever goes wrong in reading one model is that model's error, and harms no other."""
    try:
        yield
    except ModelError:
        raise
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    except Exception as error:
        log.debug("Reading %s failed.", path, exc_info=True)
        raise ModelError(
            f"{path} cannot be read: {error!r} (--log-level debug shows more.)"
        ) from None


def plain_onnx(names: Iterable[str]) -> str | None:
    """Of a model's ONNX files, the one that is not quantised, or else the only one."""
    files = sorted((name for name in names if name.endswith(".onnx")), key=len)
    plain = [name for name in files if name.rpartition("/")[2] == "model.onnx"]
    return plain[0] if plain else files[0] if len(files) == 1 else None


def entries(folder: Path, depth: int = _DEEPEST_MODEL) -> Iterator[tuple[str, Path]]:
    """The id and path of all that looks like a model, also in folders that only group models."""
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    yield from _gguf_files(folder).items()
    for path in paths if depth else ():
        with suppress(OSError):  # Such as a disk's lost+found, which only root may read.
            if not path.is_dir():
                continue
            if _holds_one_model(path) or len(_gguf_files(path)) == 1:
                yield path.name, path
            else:
                yield from entries(path, depth - 1)


@lru_cache(maxsize=1024)
def _inspect_gguf_once(path: Path, model_id: str, owner: str, _version: object) -> ModelSource:
    """A folder is listed again and again, and a header takes a while to read."""
    return inspect_gguf(path, model_id=model_id, owner=owner)


def _inspect_described(path: Path, model_id: str, owner: str) -> ModelSource:
    folder = folder_of(path)
    config = read_json(folder / "config.json")
    task = task_of(folder, config)
    kind, weights = _weights(folder, config) if path.is_dir() else _onnx(path)
    statuses = [require_file(file).stat() for file in weights]
    vocabulary_files(folder)
    created = int(max(status.st_mtime for status in statuses))
    size = sum(status.st_size for status in statuses)
    context = _context(folder, config, task)
    place = weights[0] if kind == "onnx" else folder
    return ModelSource(model_id, place, kind, owner, created, size, task, context)


def _context(folder: Path, config: Json, task: Task) -> int | None:
    if task == "generation":
        return ModelConfig.parse(config, folder / "config.json").text.context
    if task == "transcription":
        return WhisperConfig.of_folder(folder).max_target_positions
    return read_encoder_card(folder).context


def _holds_one_model(folder: Path) -> bool:
    """Repositories of GGUF files often carry a config.json too."""
    marks = _WEIGHTS if _gguf_files(folder) else _CONFIGS + _WEIGHTS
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
            f"{folder} holds no model: no config.json, safetensors, OpenVINO, ONNX or GGUF file. "
            "For a folder of models, use --models-dir."
        )
    return files[0]


def _weights(folder: Path, config: Json) -> tuple[Format, list[Path]]:
    if "stoker_plugin" in config:
        return "plugin", [path for path in folder.iterdir() if path.is_file()]
    if ctranslate2.is_whisper(config):
        return "ctranslate2", [folder / ctranslate2.WEIGHTS]
    if any(folder.glob("openvino_model.*")):
        return "openvino", [folder / "openvino_model.xml", folder / "openvino_model.bin"]
    safe, pickled = has_safetensors(folder), any(folder.glob("pytorch_model*.bin"))
    bare = safe or (pickled and task_of(folder, config) == "generation")
    if (not bare or needs_export(folder, config)) and (onnx := _onnx_in(folder)):
        return _onnx(onnx)
    if not (bare and has_module("peft")):  # With that, the PyTorch back end applies one.
        refuse_adapter(folder)
    if pickled and not safe:
        return "pickle", pickle_files(folder)
    return "safetensors", safetensors_files(folder)


def _onnx_in(folder: Path) -> Path | None:
    paths = sorted([*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")])
    names = [path.relative_to(folder).as_posix() for path in paths]
    if names and not plain_onnx(names):
        raise ModelError(f"{folder} holds several ONNX files. Name one, such as {paths[0]}.")
    return folder / chosen if (chosen := plain_onnx(names)) else None


def _onnx(path: Path) -> tuple[Format, list[Path]]:
    return "onnx", [path, *external_data(path)]

"""Models from the Hugging Face hub, kept in its usual cache so that other tools share them."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # Read once, as the library is imported.

import httpx2
import huggingface_hub as hub
from huggingface_hub.constants import HF_HUB_CACHE
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    OfflineModeIsEnabled,
)
from huggingface_hub.utils.tqdm import disable_progress_bars

from stoker.catalog import hub_files
from stoker.catalog.folders import inspect
from stoker.catalog.tasks import needs_export, task_of
from stoker.core.errors import ModelError, NoSuchModelError
from stoker.core.files import read_json
from stoker.core.models import ModelSource

log = logging.getLogger(__name__)

_Getter: TypeAlias = Callable[[list[str]], Path]
"""Downloads some files, and returns the folder of their snapshot."""


def fetch(repository: str, variant: str | None = None, *, background: bool = False) -> Path:
    """A model that is already here is used as it is, with no request to the hub."""
    here = _downloaded(repository, variant)
    if here and _is_whole(repository, here):
        return here.path
    get = partial(_get_quietly if background else _get, repository)
    try:
        return _download(repository, variant, get)
    except (OSError, httpx2.HTTPError, RuntimeError, ValueError) as error:
        if here:
            log.warning("The copy of %s may lack files: %s", repository, _explain(error))
            return here.path
        raise NoSuchModelError(f"Cannot download {repository}: {_explain(error)}") from None


def is_here(repository: str) -> bool:
    """Whether `fetch` would return at once."""
    here = _downloaded(repository, None)
    return here is not None and _is_whole(repository, here)


def _downloaded(repository: str, variant: str | None) -> ModelSource | None:
    if (path := _snapshot(repository)) is None:
        return None
    with suppress(ModelError):
        if variant:
            path /= hub_files.variant_files(repository, _files_in(path), variant)[0]
        source = inspect(path, model_id=repository, owner="")
        # A quantised ONNX file that happens to be here is not what the bare name means.
        if variant or source.format != "onnx" or source.path.name == "model.onnx":
            return source
    return None


def cached() -> Iterator[tuple[str, Path]]:
    """The name and path of all in the hub's cache that may be a model."""
    for folder in sorted(Path(HF_HUB_CACHE).glob("models--*--*")):
        repository = folder.name.removeprefix("models--").replace("--", "/", 1)
        if snapshot := _snapshot(repository):
            files = _files_in(snapshot)
            variants = hub_files.variants(files)
            if variants.pop("model", None) or not variants or _has_bare_weights(files):
                yield repository, snapshot
            for name, parts in variants.items():
                yield f"{repository}:{name}", snapshot / parts[0]


def _has_bare_weights(files: list[str]) -> bool:
    return any(".onnx" not in file for file in hub_files.weights(files, prefer_onnx=False))


def _snapshot(repository: str) -> Path | None:
    folder = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    with suppress(OSError):
        return folder / "snapshots" / (folder / "refs" / "main").read_text().strip()
    return None


def _files_in(snapshot: Path) -> list[str]:
    return [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()]


def _is_whole(repository: str, source: ModelSource) -> bool:
    """Other tools fetch only what they read, and without modules.json the pooling is a guess."""
    snapshot = _snapshot(repository)
    if source.format == "gguf" or source.task != "embedding" or snapshot is None:
        return True
    try:
        files = [entry.path for entry in hub.get_cached_repo_tree(repository)]
    except CachedRepoTreeNotFoundError:
        files = ["modules.json"]
    return "modules.json" not in files or (snapshot / "modules.json").exists()


def _download(repository: str, variant: str | None, get: _Getter) -> Path:
    """The weights come last, so that their presence shows that the download was completed."""
    files = hub.list_repo_files(repository)
    if variant or not hub_files.weights(files, prefer_onnx=False):
        parts = hub_files.variant_files(repository, files, variant)
        log.info("Downloading %s", repository)
        if parts[0].endswith(".onnx"):
            _get_descriptions(repository, files, get)
        return get(parts) / parts[0]
    log.info("Downloading %s", repository)
    folder = _get_descriptions(repository, files, get)
    return get(_runnable_weights(repository, files, folder))


def _runnable_weights(repository: str, files: list[str], folder: Path) -> list[str]:
    config = read_json(folder / "config.json")
    generates = task_of(folder, config) == "generation"
    bare = any(file.startswith("model") and file.endswith(".safetensors") for file in files)
    prefer_onnx = needs_export(folder, config) or not (generates or bare)
    weights = hub_files.weights(files, prefer_onnx=prefer_onnx)
    if generates and weights[0].endswith(".onnx"):
        raise NoSuchModelError(
            f"{repository} holds a language model as ONNX, which serves only embeddings and "
            "reranking. Name the original repository, or a GGUF conversion."
        )
    return weights


def _get_descriptions(repository: str, files: list[str], get: _Getter) -> Path:
    for name in ("config.json", "tokenizer.json"):
        if name not in files:
            raise NoSuchModelError(
                f"{repository} has no {name}, which Stoker needs. Look for a GGUF conversion of it."
            )
    return get(hub_files.descriptions(files))


def _get(repository: str, names: list[str]) -> Path:
    return Path(hub.snapshot_download(repository, allow_patterns=names))


def _get_quietly(repository: str, names: list[str]) -> Path:
    """One by one, as the threads of a parallel download would keep the server from exiting."""
    disable_progress_bars()
    paths = [Path(hub.hf_hub_download(repository, name)) for name in names]
    return paths[0].parents[names[0].count("/")]


def _explain(error: Exception) -> str:
    match error:
        case GatedRepoError():
            return "it is gated. Accept its licence on huggingface.co, then set HF_TOKEN."
        case HfHubHTTPError() if error.response.status_code in (401, 403, 404):
            return "there is no such model. Check the spelling, or set HF_TOKEN if it is private."
        case OfflineModeIsEnabled():
            return "HF_HUB_OFFLINE is set. Unset it for the first start."
        case OSError(strerror=str(reason), errno=int()) if not isinstance(error, ConnectionError):
            return f"{reason}. Free some space, or set HF_HOME to another folder."
        case _:
            reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            return f"{reason}. Check the connection and run the command again."

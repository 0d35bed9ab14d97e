"""What is already in Hugging Face's cache. Nothing here makes a request."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from huggingface_hub import RepoFile, constants, get_cached_repo_tree
from huggingface_hub.errors import CachedRepoTreeNotFoundError, HFValidationError

from stoker.catalog import hub_files
from stoker.catalog.folders import inspect
from stoker.catalog.hub_names import HubName
from stoker.core.errors import ModelError
from stoker.core.models import ModelSource

_COMMIT = re.compile("[0-9a-f]{40}")


def downloaded(name: HubName) -> ModelSource | None:
    if (snapshot := _snapshot(name)) is None:
        return None
    if not name.variant:
        with suppress(ModelError):
            source = inspect(snapshot, model_id=str(name), owner=name.owner)
            # A quantised ONNX file that happens to be here is not what the bare name means.
            if source.format != "onnx" or source.path.name == "model.onnx":
                return source
    with suppress(ModelError):
        here = _files_in(snapshot)
        if variant := _variant_among(here, name):
            path = snapshot / hub_files.variant_files(name.repository, here, variant)[0]
            return inspect(path, model_id=str(name), owner=name.owner)
    return None


def is_whole(name: HubName, source: ModelSource) -> bool:
    """Other tools fetch only what they read, and without modules.json the pooling is a guess."""
    snapshot = _snapshot(name)
    if source.format == "gguf" or source.task != "embedding" or snapshot is None:
        return True
    files = _listed(name) or ["modules.json"]
    return "modules.json" not in files or (snapshot / "modules.json").exists()


def holds(name: HubName, file: RepoFile) -> bool:
    """In this revision, or as the same bytes in another."""
    snapshot = _snapshot(name)
    blob = _folder(name.repository) / "blobs" / (file.lfs.sha256 if file.lfs else file.blob_id)
    return blob.exists() or (snapshot is not None and (snapshot / file.path).exists())


def cached() -> Iterator[tuple[str, Path]]:
    """The name and path of all that may be a model."""
    for folder in sorted(Path(constants.HF_HUB_CACHE).glob("models--*--*")):
        repository = folder.name.removeprefix("models--").replace("--", "/", 1)
        for revision in _revisions(folder):
            if snapshot := _snapshot(name := HubName(repository, revision=revision)):
                files = _files_in(snapshot)
                variants = hub_files.variants(files)
                if variants.pop("model", None) or not variants or _has_bare_weights(files):
                    yield str(name), snapshot
                for variant, parts in variants.items():
                    yield str(HubName(repository, variant, revision)), snapshot / parts[0]


def _variant_among(here: list[str], name: HubName) -> str | None:
    """A name that `cached` gives means that file. Any other means what it would on the hub."""
    if name.variant and name.variant.lower() in map(str.lower, hub_files.variants(here)):
        return name.variant
    return hub_files.spelt_out(_listed(name) or here, name.variant) or name.variant


def _revisions(folder: Path) -> list[str]:
    """Its branches and tags. A repository that was only ever fetched by commit has none."""
    commits = (path.name for path in folder.glob("snapshots/*"))
    return sorted(_files_in(folder / "refs") or commits)


def _has_bare_weights(files: list[str]) -> bool:
    return any(".onnx" not in file for file in hub_files.weights(files, prefer_onnx=False))


def _folder(repository: str) -> Path:
    return Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")


def _snapshot(name: HubName) -> Path | None:
    folder = _folder(name.repository)
    if _COMMIT.fullmatch(name.revision):
        return folder / "snapshots" / name.revision
    with suppress(OSError, ValueError):
        return folder / "snapshots" / (folder / "refs" / name.revision).read_text().strip()
    return None


def _listed(name: HubName) -> list[str]:
    """All of the repository's files, if the tool that downloaded some of them kept the list."""
    with suppress(CachedRepoTreeNotFoundError, HFValidationError):
        return [file.path for file in get_cached_repo_tree(name.repository, revision=name.revision)]
    return []


def _files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]

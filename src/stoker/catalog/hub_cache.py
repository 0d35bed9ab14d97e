"""What is already in Hugging Face's cache. Nothing here makes a request."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from huggingface_hub import RepoFile, constants, get_cached_repo_tree
from huggingface_hub.errors import CachedRepoTreeNotFoundError, HFValidationError

from stoker.catalog import hub_files
from stoker.catalog.blobs import Blob
from stoker.catalog.folders import inspect
from stoker.catalog.hub_names import HubName
from stoker.core.errors import ModelError
from stoker.core.models import ModelSource

_COMMIT = re.compile("[0-9a-f]{40}")
_SHA256 = re.compile("[0-9a-f]{64}")
_BARE_WEIGHTS = (".safetensors", ".bin", ".xml")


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
        if files := variant_among(files_in(snapshot), name):
            return inspect(snapshot / files[0], model_id=str(name), owner=name.owner)
    return None


def is_whole(name: HubName, source: ModelSource) -> bool:
    """Other tools fetch only what they read, and without modules.json the pooling is a guess."""
    snapshot = _snapshot(name)
    if source.format == "gguf" or source.task != "embedding" or snapshot is None:
        return True
    files = listed(name) or ["modules.json"]
    return "modules.json" not in files or (snapshot / "modules.json").exists()


def missing_projector(name: HubName, model: str, files: list[str]) -> str | None:
    """Which of the repository's `files` a GGUF model needs for images, unless it has one."""
    projectors, snapshot = hub_files.projectors(files, model), _snapshot(name)
    if snapshot and any((snapshot / file).exists() for file in projectors):
        return None
    return next(iter(projectors), None)


def place_of(name: HubName, path: Path) -> str:
    """The repository's name for a file that is here."""
    return path.relative_to((_snapshot(name) or path.parent).absolute()).as_posix()


def pinned(name: HubName) -> HubName:
    """At the commit that is here."""
    return replace(name, revision=snapshot.name) if (snapshot := _snapshot(name)) else name


def holds(name: HubName, file: RepoFile) -> bool:
    """In this revision, or as the same bytes in another."""
    snapshot = _snapshot(name)
    blob = _folder(name.repository) / "blobs" / (file.lfs.sha256 if file.lfs else file.blob_id)
    return blob.exists() or (snapshot is not None and (snapshot / file.path).exists())


def blob_of(name: HubName, file: RepoFile) -> Blob | None:
    """Where the library would keep a large file. The hub gives no SHA-256 of a small one."""
    if not file.lfs or not _SHA256.fullmatch(sha256 := file.lfs.sha256):
        return None
    folder = _folder(name.repository)
    return Blob(file.path, sha256, file.size, folder / "blobs" / sha256, lock_of(folder, sha256))


def lock_of(folder: Path, digest: str) -> Path:
    """The library's own, so that its downloads and ours wait for each other."""
    return folder.parent / ".locks" / folder.name / f"{digest}.lock"


def repositories() -> Iterator[tuple[str, Path]]:
    for folder in sorted(Path(constants.HF_HUB_CACHE).glob("models--*--*")):
        yield folder.name.removeprefix("models--").replace("--", "/", 1), folder


def cached() -> Iterator[tuple[str, Path]]:
    """The name and path of all that may be a model."""
    for repository, folder in repositories():
        for revision in _revisions(folder):
            if snapshot := _snapshot(HubName(repository, revision=revision)):
                for variant, files in models_among(files_in(snapshot)).items():
                    path = snapshot / files[0] if variant else snapshot
                    yield str(HubName(repository, variant, revision)), path


def models_among(files: list[str]) -> dict[str | None, list[str]]:
    """The weights of each variant, and under None those that the bare name means."""
    variants = hub_files.variants(files)
    models: dict[str | None, list[str]] = {}
    if (plain := variants.pop("model", [])) or not variants or _has_bare_weights(files):
        bare = (file for file in files if "/" not in file and file.endswith(_BARE_WEIGHTS))
        models[None] = [*plain, *bare]
    return models | variants


def variant_among(here: list[str], name: HubName) -> list[str]:
    """A name that `cached` gives means that file. Any other means what it would on the hub."""
    variant = name.variant
    if not (variant and variant.lower() in map(str.lower, hub_files.variants(here))):
        variant = hub_files.spelt_out(listed(name) or here, variant) or variant
    with suppress(ModelError):
        return hub_files.variant_files(name.repository, here, variant) if variant else []
    return []


def _revisions(folder: Path) -> list[str]:
    """Its branches and tags. A repository that was only ever fetched by commit has none."""
    commits = (path.name for path in folder.glob("snapshots/*"))
    return sorted(files_in(folder / "refs") or commits)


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


def listed(name: HubName) -> list[str]:
    """All of the repository's files, if the tool that downloaded some of them kept the list."""
    with suppress(CachedRepoTreeNotFoundError, HFValidationError):
        return [file.path for file in get_cached_repo_tree(name.repository, revision=name.revision)]
    return []


def files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]

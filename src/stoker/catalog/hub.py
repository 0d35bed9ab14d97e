"""Models from the Hugging Face hub, kept in its usual cache so that other tools share them."""

import glob
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx2
from huggingface_hub import HfApi, RepoFile, constants, get_session, hf_hub_url, hf_raise_for_status
from huggingface_hub.errors import RepositoryNotFoundError, XetDownloadError
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import disable_progress_bars

from stoker.catalog import Check, hub_cache, hub_files
from stoker.catalog.blobs import Blob, DownloadError, download, require_space
from stoker.catalog.folders import inspect
from stoker.catalog.hub_errors import MAKE_ROOM, explain
from stoker.catalog.hub_names import HubName
from stoker.catalog.hub_progress import Tally
from stoker.catalog.ollama_names import parse_registry_name
from stoker.catalog.projectors import takes_projector
from stoker.catalog.tasks import needs_export, task_of
from stoker.core.downloads import ReportProgress
from stoker.core.errors import ModelError, NoSuchModelError
from stoker.core.models import ModelSource
from stoker.core.names import OLLAMA_PREFIX
from stoker.core.sizes import in_words
from stoker.formats import peft
from stoker.formats.files import read_json
from stoker.formats.onnx import external_data
from stoker.formats.weight_files import INDEX, model_safetensors

log = logging.getLogger(__name__)

_FAILURES = (DownloadError, OSError, httpx2.HTTPError, XetDownloadError, RuntimeError, ValueError)


def fetch(
    name: HubName,
    model_id: str,
    check: Check | None,
    *,
    background: bool = False,
    report: ReportProgress | None = None,
    complete: bool = False,
) -> ModelSource:
    """A model that is already here is used as it is, with no request to the hub.

    With `report`, nothing is printed, and a file that breaks off can be resumed. With `complete`, a
    GGUF model that is here gets the `mmproj` file that it lacks.
    """
    here = hub_cache.downloaded(name)
    if here and takes_projector(here) and not here.projector:
        if complete:
            _add_projector(name, here.path, report)
            return inspect(here.path, model_id=model_id, owner=name.owner)
        _mention_projector(name, here.path)
    if here and hub_cache.is_whole(name, here):
        return replace(here, id=model_id)
    try:
        repository = _Repository(name, background=background, report=report)
        path = _download(repository, model_id, None if here else check)
    except _FAILURES as error:
        if here:
            log.warning("The copy of %s may lack files: %s", name, explain(error))
            return replace(here, id=model_id)
        unknown = type(error) is RepositoryNotFoundError  # A gated one's error is a subclass.
        advice = _other_registry(model_id) if unknown else ""
        raise NoSuchModelError(f"Cannot download {name}: {explain(error)}{advice}") from None
    return inspect(path, model_id=model_id, owner=name.owner)


def _mention_projector(name: HubName, path: Path) -> None:
    model = hub_cache.place_of(name, path)
    if missing := hub_cache.missing_projector(name, model, hub_cache.listed(name)):
        log.warning(
            "%s reads no images without %s. `stoker pull %s` fetches that.", name, missing, name
        )


def _add_projector(name: HubName, path: Path, report: ReportProgress | None) -> None:
    """From the commit that is here, so that the model is not updated."""
    model, listed = hub_cache.place_of(name, path), hub_cache.listed(name)
    missing = hub_cache.missing_projector(name, model, listed)
    if listed and not missing:
        return
    try:
        repository = _Repository(hub_cache.pinned(name), background=False, report=report)
        if missing := hub_cache.missing_projector(name, model, repository.files):
            repository.require_space([missing])
            _download_projector(repository, missing)
    except _FAILURES as error:
        if missing:
            raise NoSuchModelError(
                f"Cannot download {missing} for {name}: {explain(error)}"
            ) from None
        log.warning("The copy of %s may lack files: %s", name, explain(error))


def _other_registry(name: str) -> str:
    if not parse_registry_name(OLLAMA_PREFIX + name):
        return ""
    return f" For Ollama's registry, run `stoker pull {OLLAMA_PREFIX}{name}`."


def is_here(repository: str) -> bool:
    """Whether `fetch` would return at once."""
    here = hub_cache.downloaded(name := HubName(repository))
    return here is not None and hub_cache.is_whole(name, here)


class _Repository:
    """One revision of it, as the hub lists it."""

    def __init__(self, name: HubName, *, background: bool, report: ReportProgress | None) -> None:
        self.name = name
        self._background = background
        self._report = report
        self._api = HfApi()
        tree = self._api.list_repo_tree(name.repository, recursive=True, revision=name.revision)
        self._entries = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
        self.files = list(self._entries)

    def size(self, files: list[str]) -> int:
        return sum(self._entries[file].size for file in files)

    def get(self, files: list[str]) -> Path:
        """Downloads them, and returns the folder of their snapshot."""
        blobs = self._missing_blobs(files)
        # The library is quicker, over Xet, but it cannot be stopped and it resumes nothing.
        ours = {file: blob for file, blob in blobs.items() if self._report or blob.completed}
        with Tally(str(self.name), self.size(self._missing(files))) as tally:
            for file, blob in ours.items():
                download(blob, partial(self._request, file), self._report or tally.note)
            folder = self._snapshot(files, tally)
        for file, blob in ours.items():
            if not (folder / file).is_symlink():  # Where there are no links, it was copied.
                blob.path.unlink(missing_ok=True)
        return folder

    def require_space(self, files: list[str]) -> None:
        missing = self._missing(files)
        begun = sum(blob.completed for blob in self._missing_blobs(files).values())
        require_space(self.size(missing) - begun, Path(constants.HF_HUB_CACHE), MAKE_ROOM)

    def _missing(self, files: list[str]) -> list[str]:
        return [file for file in files if not hub_cache.holds(self.name, self._entries[file])]

    def _missing_blobs(self, files: list[str]) -> dict[str, Blob]:
        missing = (self._entries[file] for file in self._missing(files))
        return {each.path: blob for each in missing if (blob := hub_cache.blob_of(self.name, each))}

    @contextmanager
    def _request(self, file: str, headers: dict[str, str]) -> Iterator[httpx2.Response]:
        """The client keeps the token from the CDN to which the hub redirects."""
        url = hf_hub_url(self.name.repository, file, revision=self.name.revision)
        with get_session().stream(
            "GET",
            url,
            headers=build_hf_headers(headers=headers),
            timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
        ) as response:
            hf_raise_for_status(response)
            yield response

    def _snapshot(self, files: list[str], tally: Tally) -> Path:
        """The library links the blobs that are here, and fetches the others."""
        repository, revision = self.name.repository, self.name.revision
        if self._background or self._report:
            disable_progress_bars()
        if not self._background:
            patterns = [glob.escape(file) for file in files]
            folder = self._api.snapshot_download(
                repository, revision=revision, allow_patterns=patterns, tqdm_class=tally.bar_class()
            )
            return Path(folder)
        # One by one, as the threads of a parallel download would keep the server from exiting.
        paths = [self._api.hf_hub_download(repository, file, revision=revision) for file in files]
        return Path(paths[0]).parents[files[0].count("/")]


def _download(repository: _Repository, model_id: str, check: Check | None) -> Path:
    """The weights follow the config, so that their presence shows that the model can run."""
    name, files = repository.name, repository.files
    if not name.variant and (descriptions := hub_files.adapter_descriptions(files)):
        return _download_adapter(repository, descriptions)
    one_file = name.variant or not hub_files.weights(files, prefer_onnx=False)
    weights = hub_files.variant_files(name.repository, files, name.variant) if one_file else []
    if weights and hub_files.format_of(weights) == "gguf":
        path = Path(weights[0])
        source = ModelSource(model_id, path, "gguf", name.owner, 0, repository.size(weights))
    else:
        folder = repository.get(hub_files.descriptions(name.repository, files))
        weights = weights or _runnable_weights(files, folder)
        source = _described(repository, model_id, folder, weights)
    size = in_words(source.size)
    try:
        if check:
            check(source)
    except ModelError as error:
        raise ModelError(f"{name} ({size}) was not downloaded. {error}") from None
    projector = hub_cache.missing_projector(name, weights[0], files)
    repository.require_space([*weights, projector] if projector else weights)
    log.info("Downloading %s (%s)", f"{name.repository}:{weights[0]}" if one_file else name, size)
    folder = repository.get(weights)
    if projector:  # After them, as a model without it still serves text.
        _download_projector(repository, projector)
    if source.format == "onnx":  # Only the graph knows the names of all its external data.
        named = {path.relative_to(folder).as_posix() for path in external_data(folder / weights[0])}
        if rest := sorted(named.intersection(files).difference(weights)):
            repository.get(rest)
    return folder / weights[0] if one_file else folder


def _download_projector(repository: _Repository, file: str) -> None:
    size = in_words(repository.size([file]))
    log.info("Downloading %s:%s (%s), for images", repository.name.repository, file, size)
    repository.get([file])


def _download_adapter(repository: _Repository, descriptions: list[str]) -> Path:
    peft.read_config(repository.get(descriptions))  # It refuses what is not implemented.
    if peft.WEIGHTS not in repository.files:
        raise NoSuchModelError(f"{repository.name} has no {peft.WEIGHTS}. {peft.SAVE_AGAIN}")
    weights = [peft.WEIGHTS]
    repository.require_space(weights)
    log.info("Downloading %s (%s)", repository.name, in_words(repository.size(weights)))
    return repository.get(weights)


def _runnable_weights(files: list[str], folder: Path) -> list[str]:
    config = read_json(folder / "config.json")
    encodes = task_of(folder, config) in ("embedding", "rerank")
    prefer_onnx = needs_export(folder, config) or (encodes and not model_safetensors(files))
    weights = hub_files.weights(files, prefer_onnx=prefer_onnx)
    if hub_files.format_of(weights) != "safetensors":
        return weights
    # A repository may also hold the same weights whole, in another precision or sharded otherwise.
    shards = read_json(folder / INDEX, optional=True).get("weight_map")
    named = set(map(str, shards.values())) if isinstance(shards, dict) else {"model.safetensors"}
    return sorted(named) if named and named <= set(weights) else weights


def _described(
    repository: _Repository, model_id: str, folder: Path, weights: list[str]
) -> ModelSource:
    """The model as it will be once `weights` have joined its descriptions in `folder`."""
    name, config = repository.name, read_json(folder / "config.json")
    task = task_of(folder, config)
    kind = "plugin" if "stoker_plugin" in config else hub_files.format_of(weights)
    if task == "generation" and kind == "onnx" and not name.variant:
        raise NoSuchModelError(
            f"{name} holds a language model as ONNX, which serves only embeddings and "
            "reranking. Name the original repository, or a GGUF conversion."
        )
    if kind == "ctranslate2" and task != "transcription":
        raise NoSuchModelError(
            f"{name} holds only a {weights[0]}, which Stoker reads only as faster-whisper's. Name "
            "the original repository, or a GGUF conversion."
        )
    return ModelSource(model_id, folder, kind, name.owner, 0, repository.size(weights), task)

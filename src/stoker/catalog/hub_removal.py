"""Deleting from Hugging Face's cache.

The library's own scan passes over a damaged repository, and knows nothing of quantisations. Here,
a name only ever chooses among files that were found in the cache.
"""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import DeleteCacheStrategy, constants

from stoker.catalog import hub_cache, hub_files
from stoker.catalog.blobs import INCOMPLETE, is_held
from stoker.catalog.gguf_names import is_gguf_model
from stoker.catalog.hub_names import HubName
from stoker.core.errors import InvalidRequestError

_WEIGHTS = (".safetensors", ".bin", ".onnx", ".pt", ".pth")


@dataclass(frozen=True, slots=True)
class Entry:
    """Something in the cache that can be deleted alone."""

    name: str
    folder: Path
    """Of its repository."""
    snapshot: Path | None = None
    """None if its download did not get that far."""
    ref: Path | None = None
    weights: frozenset[Path] = frozenset()
    whole: bool = False
    """Whether no other model shares its snapshot."""


def find(name: HubName) -> Entry | None:
    """In any case of its letters."""
    for repository, folder in _repositories(name):
        known = (*hub_cache.files_in(folder / "refs"), *_commits(folder))
        revision = _spelling(name.revision, known)
        if revision and (entry := _entry(HubName(repository, name.variant, revision), folder)):
            return entry
    return None


def find_unfinished(name: HubName) -> Entry | None:
    """A partial file does not say which quantisation it is."""
    for repository, folder in _repositories(name):
        if _partial_files(folder) or not _leaves(folder / "snapshots"):
            return Entry(f"the unfinished downloads of {repository}", folder)
    return None


def is_downloading(entry: Entry) -> bool:
    digests = (path.name.partition(".")[0] for path in _partial_files(entry.folder))
    return any(is_held(hub_cache.lock_of(entry.folder, digest)) for digest in digests)


def files_of(entries: Collection[Entry]) -> list[Path]:
    """All that goes with them. A file that others link to is left out."""
    folders = sorted({entry.folder for entry in entries})
    files = [
        path
        for folder in folders
        for path in _files_of([each for each in entries if each.folder == folder], folder)
    ]
    # Repositories that have the same file may link to one copy of it.
    cache = Path(constants.HF_HUB_CACHE)
    links = {path for path in cache.glob("*--*/blobs/*") if path.is_symlink()}
    orphans = _targets(links.intersection(files)) - _targets(links.difference(files))
    return [*files, *sorted(path for path in orphans if path.parent.parent == cache / "blobs")]


def remove(entries: Collection[Entry]) -> None:
    cache, files = Path(constants.HF_HUB_CACHE), files_of(entries)
    own = {path for path in files if not path.is_relative_to(cache / "blobs")}
    shared = {path for path in own if _targets([path]).intersection(files).difference(own)}
    none: frozenset[Path] = frozenset()
    # The library deletes a shared copy, under its lock, along with the last link to it.
    DeleteCacheStrategy(
        0, frozenset(shared), none, none, none, files=frozenset(own - shared), cache_dir=cache
    ).execute()
    for entry in entries:
        for folder, _, _ in os.walk(entry.folder, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()


def _repositories(name: HubName) -> list[tuple[str, Path]]:
    """That which is spelt exactly so comes first."""
    found = [
        each for each in hub_cache.repositories() if each[0].lower() == name.repository.lower()
    ]
    for repository, folder in found:
        if any(path.is_symlink() for path in (folder, *folder.glob("*"))):
            raise InvalidRequestError(
                f"{repository} is linked into the hub's cache from a folder of your own, which "
                f"Stoker never deletes. See {folder}, and delete it yourself."
            )
    return sorted(found, key=lambda each: each[0] != name.repository)


def _entry(name: HubName, folder: Path) -> Entry | None:
    commits = _commits(folder)
    ref = None if name.revision in commits else folder / "refs" / name.revision
    commit = _commit_of(ref) if ref else name.revision
    if commit not in commits:  # Its branch is all that there is of it.
        return None if name.variant else Entry(str(name), folder, ref=ref)
    snapshot = folder / "snapshots" / commit
    files = sorted(path.relative_to(snapshot).as_posix() for path in _leaves(snapshot))
    models = hub_cache.models_among(files)
    if name.variant:
        spelt = replace(name, variant=_spelling(name.variant, files) or name.variant)
        if not (weights := hub_cache.variant_among(files, spelt)):
            return None
    elif None in models:
        weights = models[None]
    elif len(models) == 1:
        [(variant, weights)] = models.items()
        name = replace(name, variant=variant)
    else:
        names = ", ".join(str(replace(name, variant=variant)) for variant in models)
        raise InvalidRequestError(f"{name} is several models. Name any of {names}.")
    paths = frozenset(snapshot / file for file in weights)
    return Entry(str(name), folder, snapshot, ref, paths, whole=list(models) == [None])


def _files_of(entries: list[Entry], folder: Path) -> list[Path]:
    """Also the blobs that nothing links to, which unfinished downloads left."""
    going = {entry.ref for entry in entries if entry.ref and not entry.snapshot}
    for snapshot in {entry.snapshot for entry in entries if entry.snapshot}:
        going |= _in_snapshot([each for each in entries if each.snapshot == snapshot], snapshot)
    if not (staying := _leaves(folder / "snapshots") - going):
        return sorted(_leaves(folder))
    linked = {path.name for path in _targets(staying)}
    return sorted(going | {path for path in _leaves(folder / "blobs") if path.name not in linked})


def _in_snapshot(entries: list[Entry], snapshot: Path) -> set[Path]:
    """Its config and the like go with its last weights, and stay while another branch is at it."""
    files, weights = _leaves(snapshot), {path for entry in entries for path in entry.weights}
    if not entries[0].whole and any(_is_weights(path.name) for path in files - weights):
        needed = _projectors(files - weights, files, snapshot)
        return weights | (_projectors(weights, files, snapshot) - needed)
    branches = _leaves(entries[0].folder / "refs")
    refs = {path for path in branches if _commit_of(path) == snapshot.name}
    named = {entry.ref for entry in entries}
    return files | refs if None in named or refs <= named else refs & named


def _projectors(models: set[Path], files: set[Path], snapshot: Path) -> set[Path]:
    names = {path: path.relative_to(snapshot).as_posix() for path in files}
    every = list(names.values())
    return {snapshot / each for path in models for each in hub_files.projectors(every, names[path])}


def _is_weights(name: str) -> bool:
    return is_gguf_model(name) or name.endswith(_WEIGHTS)


def _commit_of(ref: Path) -> str:
    return ref.read_text(errors="replace").strip()


def _commits(folder: Path) -> list[str]:
    return [path.name for path in folder.glob("snapshots/*")]


def _spelling(text: str, known: Collection[str]) -> str | None:
    alike = (each for each in known if each.lower() == text.lower())
    return text if text in known else next(alike, None)


def _partial_files(folder: Path) -> set[Path]:
    return set(folder.glob(f"blobs/*{INCOMPLETE}"))


def _leaves(path: Path) -> set[Path]:
    """Files and links. A link is never followed, since it may lead out of the cache."""
    if path.is_symlink() or path.is_file():
        return {path}
    return {leaf for child in path.iterdir() for leaf in _leaves(child)} if path.is_dir() else set()


def _targets(paths: Iterable[Path]) -> set[Path]:
    links = filter(Path.is_symlink, paths)
    return {Path(os.path.normpath(link.parent / link.readlink())) for link in links}

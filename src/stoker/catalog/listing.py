"""Many models at once. One that is broken is listed with its reason, and hides no other."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from stoker.catalog import folders, ollama
from stoker.core.errors import ModelError
from stoker.core.models import ModelSource

Listing: TypeAlias = dict[str, ModelSource | ModelError]


def list_folder(folder: Path) -> Listing:
    listing: Listing = {}
    try:
        found = list(folders.entries(folder))
    except OSError as error:
        return {folder.name: ModelError(f"{folder} cannot be read: {error.strerror}.")}
    for stored, path in found:
        name = _legible(stored)
        # Of a folder and a file with one name, the later one goes by its path.
        unique = (
            _legible(path.relative_to(folder).as_posix()) + "/" * path.is_dir()
            if name in listing
            else name
        )
        listing[unique] = inspected(path, unique, "local")
    return listing


def _legible(name: str) -> str:
    """An archive from another system may leave names that are not UTF-8, which JSON cannot hold."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


def list_hub_cache() -> Listing:
    from stoker.catalog.hub_cache import cached

    return {name: inspected(path, name, name.partition("/")[0]) for name, path in cached()}


def list_ollama(own: Path | None) -> Listing:
    def each_model() -> Iterator[tuple[str, ModelSource | ModelError]]:
        for name, manifest in ollama.manifests(own).items():
            try:
                yield name, ollama.inspect(name, manifest)
            except ModelError as error:
                yield name, error

    return dict(each_model())


def inspected(path: Path, model_id: str, owner: str) -> ModelSource | ModelError:
    try:
        return folders.inspect(path, model_id=model_id, owner=owner)
    except ModelError as error:
        return error

"""Which downloads a name means, and what deleting them frees."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stoker.catalog import hub_removal, ollama
from stoker.catalog.hub_names import parse_name, parse_url
from stoker.catalog.hub_removal import Entry
from stoker.catalog.store import Store
from stoker.core.errors import InvalidRequestError, ModelNotFoundError, NoSuchModelError
from stoker.core.names import OLLAMA_PREFIX, meant


@dataclass(frozen=True, slots=True)
class Downloads:
    store: Store
    in_store: list[str]
    in_hub_cache: list[Entry]

    @property
    def names(self) -> list[str]:
        return [*(entry.name for entry in self.in_hub_cache), *self.in_store]

    def files(self) -> list[Path]:
        ours = self.store.files_of(self.in_store) if self.in_store else []
        return [*hub_removal.files_of(self.in_hub_cache), *ours]

    def origins(self, files: list[Path]) -> set[Path]:
        """The real paths from which these files were loaded: their own, or their snapshot's."""
        snapshots = (
            entry.snapshot
            for entry in self.in_hub_cache
            if entry.snapshot
            and any(path.suffix == ".safetensors" for path in entry.weights.intersection(files))
        )
        return {path.resolve() for path in (*files, *snapshots) if not path.is_symlink()}

    def remove(self) -> None:
        """It looks again, as a model that has come meanwhile may share a file."""
        hub_removal.remove(self.in_hub_cache)
        if self.in_store:
            self.store.remove(self.in_store)


def find_downloads(names: Iterable[str], folder: Path) -> Downloads:
    store = Store(folder)
    found = dict.fromkeys(_find(name, store) for name in names)
    in_store = [each for each in found if isinstance(each, str)]
    in_hub_cache = [each for each in found if isinstance(each, Entry)]
    busy = [
        *filter(store.is_downloading, in_store),
        *(entry.name for entry in in_hub_cache if hub_removal.is_downloading(entry)),
    ]
    if busy:
        raise InvalidRequestError(f"Cannot delete {busy[0]} during a download. Stop that first.")
    return Downloads(store, in_store, in_hub_cache)


def size_of(files: Iterable[Path]) -> int:
    """A file that has another hard link, as in Ollama's store, frees nothing."""
    total = 0
    for path in files:
        with suppress(FileNotFoundError):
            status = path.lstat()
            total += status.st_size if status.st_nlink == 1 and not path.is_symlink() else 0
    return total


def _find(name: str, store: Store) -> Entry | str:
    """In the order in which `find_model` looks, and then among unfinished downloads."""
    on_hub = None
    with suppress(NoSuchModelError):
        on_hub = parse_url(name) or parse_name(name)
    if on_hub and (entry := hub_removal.find(on_hub)):
        return entry
    ours = [] if store.is_ollamas else [*store.models(), *store.unfinished()]
    if found := meant(name, ours):
        return found
    if on_hub and (entry := hub_removal.find_unfinished(on_hub)):
        return entry
    if found := meant(name, ollama.manifests(store.folder)):
        raise InvalidRequestError(
            f"{name} is in Ollama's store, which Stoker never changes. Run "
            f"`ollama rm {found.removeprefix(OLLAMA_PREFIX)}`."
        )
    raise ModelNotFoundError(f"{name!r} is not on this machine. `stoker list` shows what is.")

"""`stoker rm`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stoker.cli.pull import DataDir
from stoker.cli.settings import CacheSettings, Settings
from stoker.core.errors import InvalidRequestError, ModelError, SettingsError
from stoker.core.models import ModelSource
from stoker.core.names import OLLAMA_PREFIX, meant, name_key
from stoker.core.sizes import in_words

if TYPE_CHECKING:
    from stoker.catalog.removal import Downloads


@dataclass(frozen=True, slots=True)
class Removal:
    size: int
    """The bytes that it frees."""
    downloads: "Downloads"
    converted: list[Path]
    """Their weights in the cache folder."""

    def run(self) -> None:
        with _explained():
            self.downloads.remove()
            for path in self.converted:
                path.unlink(missing_ok=True)


def remove(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL", help="As `stoker list` shows them.")
    ],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    data_dir: DataDir = None,
    cache_dir: Annotated[
        str | None,
        typer.Option(metavar="DIR", help=CacheSettings.model_fields["cache_dir"].description),
    ] = None,
) -> None:
    """Delete downloaded models. Ollama's store and your own folders are never touched."""
    flags = {"data_dir": data_dir, "cache_dir": cache_dir}
    settings = Settings.load(**{name: value for name, value in flags.items() if value})
    for name in models:
        if (path := Path(name).expanduser()).exists():
            raise _not_ours(name, path, settings)
    removal = _plan(models, settings)
    names, size = ", ".join(removal.downloads.names), in_words(removal.size)
    if not yes:
        if not (sys.stdin and sys.stdin.isatty()):
            raise SettingsError(
                f"Deleting {names} would free {size}. There is no terminal to ask on, so add --yes."
            )
        typer.confirm(f"Delete {names}, and free {size}?", abort=True, err=True)
    removal.run()
    print(f"Deleted {names}, and freed {size}.")


def plan_removal(name: str, settings: Settings) -> Removal:
    """`name` may come from a request. It is compared with what is here, and is never a path."""
    return _plan([name], settings)


def _plan(names: list[str], settings: Settings) -> Removal:
    """Together, as models may share a file that neither would free alone."""
    from stoker.backends.weight_cache import copies_of
    from stoker.catalog.removal import find_downloads, size_of

    with _explained():
        own = dict(_own_models(settings))
        for name in names:
            if not name.startswith(OLLAMA_PREFIX) and (path := own.get(name_key(name))):
                raise _not_ours(name, path, settings)
        downloads = find_downloads(names, settings.model_store)
        files = downloads.files()
        origins = downloads.origins(files)
        converted = [copy for path in origins for copy in copies_of(settings.cache_dir, path)]
        return Removal(size_of([*files, *converted]), downloads, converted)


def _own_models(settings: Settings) -> Iterator[tuple[str, Path]]:
    """The user's own files, by the key of each name under which they are listed or served."""
    from stoker.catalog.folders import entries, local_id
    from stoker.catalog.listing import list_folder

    paths = (Path(name).expanduser() for name in settings.models)
    found = [(local_id(path), path.absolute()) for path in paths if path.exists()]
    if folder := settings.models_folder(by_default=True):
        listed = list_folder(folder).items()
        found += entries(folder)  # The broken ones too.
        found += ((name, each.path) for name, each in listed if isinstance(each, ModelSource))
    for name, path in found:
        yield from ((name_key(each), path) for each in (name, str(path)))
        with suppress(ValueError):
            yield name_key(str(path.relative_to(Path.cwd()))), path


def _not_ours(name: str, path: Path, settings: Settings) -> InvalidRequestError:
    from stoker.catalog.store import Store

    namesake = meant(name, Store(settings.model_store).models())
    return InvalidRequestError(
        f"{name} is a file or folder of your own, which Stoker never deletes. Delete {path} "
        "yourself" + (f", or name the download as {namesake}." if namesake else ".")
    )


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(
            f"Cannot delete the model: {error.filename}: {error.strerror}. Unload it if it is "
            "loaded, and check who owns the file."
        ) from None

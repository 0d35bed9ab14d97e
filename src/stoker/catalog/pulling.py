"""Downloading a model by a name that may come from a request, and so is never read as a path."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from stoker.catalog import Check, hub, ollama_pull, ollamas_copy
from stoker.catalog.bases import find_base
from stoker.catalog.hub_names import is_on_hub, parse_name, parse_url
from stoker.catalog.ollama_names import parse_registry_name
from stoker.catalog.store import Store
from stoker.core.downloads import FileProgress, ReportProgress
from stoker.core.errors import NoSuchModelError
from stoker.core.models import ModelSource


class UnsoundNameError(NoSuchModelError):
    status = 400


def pull(
    name: str,
    *,
    store: Path,
    report: ReportProgress,
    check: Check | None = None,
    complete: bool = True,
) -> ModelSource:
    """From Ollama's registry into `store`, or from the hub into its cache. An adapter's base too.

    What `report` raises comes out as it is. Without `complete`, a cached model gains no file.
    """
    with _stoppable(report) as report:
        source = _fetch(name, store, check, report, complete=complete)
        if source.adapter:
            find_base(source, download=True, check=check, report=report)
    return source


def _fetch(
    name: str, store: Path, check: Check | None, report: ReportProgress, *, complete: bool
) -> ModelSource:
    from_hub = partial(hub.fetch, check=check, report=report, complete=complete)
    if in_registry := parse_registry_name(name):
        return ollama_pull.fetch(in_registry, name, Store(store), check, report)
    if on_hub := parse_name(name):
        same_file = ollamas_copy(name, on_hub, store) if is_on_hub(name) else None
        return same_file or from_hub(on_hub, name)
    if on_hub := parse_url(name):
        return from_hub(on_hub, str(on_hub))
    raise UnsoundNameError(
        f"{name!r} is not a name that can be downloaded. Write model:tag or ollama:team/model:tag "
        "for Ollama's registry, and owner/repo or owner/repo:Q4_K_M for Hugging Face."
    )


class _Stop(BaseException):
    """Carries an error past those who would take it for a failure of the disk or the network."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@contextmanager
def _stoppable(report: ReportProgress) -> Iterator[ReportProgress]:
    def guarded(progress: FileProgress) -> None:
        try:
            report(progress)
        except Exception as error:
            raise _Stop(error) from None

    try:
        yield guarded
    except _Stop as stop:
        raise stop.error from None

"""`stoker pull` and `stoker list`."""

import logging
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ByteSize

from stoker.cli.options import with_settings
from stoker.cli.settings import FolderSettings, Settings
from stoker.core.errors import ModelError, SettingsError
from stoker.core.logs import configure_logging
from stoker.core.models import ModelSource

log = logging.getLogger(__name__)


def pull(
    model: Annotated[str, typer.Argument(help="owner/repo, owner/repo:Q4_K_M, or its URL.")],
) -> None:
    """Download a model, so that serving it needs no network."""
    from stoker.catalog import find_model
    from stoker.catalog.bases import find_base

    configure_logging("info")
    _report(source := find_model(model, check=_warn_unless_servable))
    if source.adapter:
        _report(find_base(source, download=True, check=_warn_unless_servable))


def _report(source: ModelSource) -> None:
    print(f"{source.id} ({source.format}, {_size(source)}) is in {source.path}")


def _warn_unless_servable(source: ModelSource) -> None:
    """It is downloaded all the same, as it may be meant for another machine or other flags."""
    from stoker.cli.configs import preflight

    try:
        preflight(Settings.load())(source)
    except (ModelError, SettingsError) as error:
        log.warning("`stoker serve` would refuse %s here. %s", source.id, error)


@with_settings(FolderSettings)
def list_models(settings: FolderSettings) -> None:
    """List the models on this machine. `stoker serve` takes these names."""
    from rich.console import Console
    from rich.table import Table

    from stoker.catalog.listing import list_folder, list_hub_cache, list_ollama

    folder = settings.models_folder(by_default=True)
    serving, problems = Settings.load(), []
    listings = {
        "folder": list_folder(folder) if folder else {},
        "hub cache": list_hub_cache(),
        "Ollama": list_ollama(serving.model_store),
    }
    table = Table("Model", "Task", "Format", "Size", "Back end", "Source", box=None, pad_edge=False)
    for origin, listing in listings.items():
        for name, found in listing.items():
            try:
                if isinstance(found, ModelError):
                    raise found
                facts = _facts(found, serving)
                table.add_row(_path(found) if origin == "folder" else name, *facts, origin)
            except (ModelError, SettingsError) as error:
                problems.append(f"Cannot serve {name}: {error}")
    # So wide that it never cuts a name short.
    console = Console(markup=False, highlight=False, emoji=False, width=1000)
    console.print(table if table.rows else "No models yet. Get one with `stoker pull`.")
    for problem in problems:
        console.print(problem, style="dim", soft_wrap=True)


def _facts(source: ModelSource, serving: Settings) -> tuple[str, ...]:
    """Raises if it could not be served with these settings."""
    from stoker.backends import backend_for
    from stoker.backends.adapters import check_adapter
    from stoker.catalog.bases import find_base
    from stoker.cli.configs import Configurer

    base = find_base(source, download=False) if source.adapter else source
    options, task = Configurer(serving).load_options(base), str(source.task)
    if source.adapter:
        check_adapter(source, base, options)
        task = f"adapter of {base.id}"
    return task, source.format, _size(source), backend_for(base, options)


def _path(source: ModelSource) -> str:
    here = Path.cwd()
    return str(source.path.relative_to(here) if source.path.is_relative_to(here) else source.path)


def _size(source: ModelSource) -> str:
    return ByteSize(source.size).human_readable(decimal=True, separator=" ")

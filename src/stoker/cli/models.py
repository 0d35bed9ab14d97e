"""`stoker list`."""

from pathlib import Path

from stoker.cli.options import with_settings
from stoker.cli.settings import DataSettings, FolderSettings, Settings
from stoker.cli.tables import print_table
from stoker.core.errors import ModelError, SettingsError
from stoker.core.models import ModelSource
from stoker.core.sizes import in_words


class _ListSettings(DataSettings, FolderSettings):
    """The places that it looks in."""


@with_settings(_ListSettings)
def list_models(settings: _ListSettings) -> None:
    """List the models on this machine. `stoker serve` takes these names."""
    from rich.console import Console

    from stoker.catalog.listing import list_folder, list_hub_cache, list_ollama
    from stoker.catalog.store import Store

    folder = settings.models_folder(by_default=True)
    serving, problems = Settings.load(), []
    store = Store(settings.model_store)
    pulled, ours = list_ollama(store.folder), {} if store.is_ollamas else store.models()
    listings = {
        "folder": list_folder(folder) if folder else {},
        "hub cache": list_hub_cache(),
        "Stoker": {name: found for name, found in pulled.items() if name in ours},
        "Ollama": {name: found for name, found in pulled.items() if name not in ours},
    }
    rows = []
    for origin, listing in listings.items():
        for name, found in listing.items():
            try:
                if isinstance(found, ModelError):
                    raise found
                facts = _facts(found, serving)
                rows.append((_path(found) if origin == "folder" else name, *facts, origin))
            except (ModelError, SettingsError) as error:
                problems.append(f"Cannot serve {name}: {error}")
    problems += (
        f"The download of {name} is unfinished. `stoker pull` resumes it, and `stoker rm` drops it."
        for name in store.unfinished()
    )
    if rows:
        print_table(("Model", "Task", "Format", "Size", "Back end", "Source"), rows)
    else:
        print("No models yet. Get one with `stoker pull`.")
    console = Console(markup=False, highlight=False, emoji=False)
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
    return task, source.format, in_words(source.size), backend_for(base, options)


def _path(source: ModelSource) -> str:
    here = Path.cwd()
    return str(source.path.relative_to(here) if source.path.is_relative_to(here) else source.path)

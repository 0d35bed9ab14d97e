"""`stoker pull`."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stoker.cli.settings import DataSettings, Settings
from stoker.core.downloads import FileProgress, ReportProgress
from stoker.core.errors import ModelError, NoSuchModelError, SettingsError, StokerError
from stoker.core.logs import configure_logging
from stoker.core.models import ModelSource
from stoker.core.names import OLLAMA_PREFIX, meant
from stoker.core.sizes import in_words

if TYPE_CHECKING:
    from rich.console import Console

log = logging.getLogger(__name__)

DataDir = Annotated[
    str | None,
    typer.Option(metavar="DIR", help=DataSettings.model_fields["data_dir"].description),
]
_LINE_SECONDS = 10
_LEAST_SHOWN_BYTES = 2**20
_INTERRUPTED = 130


def pull(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL",
            help="owner/repo, owner/repo:Q4_K_M or its URL, for Hugging Face. model:tag or "
            "ollama:team/model:tag, for Ollama's registry.",
        ),
    ],
    data_dir: DataDir = None,
) -> None:
    """Download models, so that serving them needs no network."""
    configure_logging("info")
    store = DataSettings.load(**{"data_dir": data_dir} if data_dir else {}).model_store
    failed = False
    names = list(dict.fromkeys(models))
    for at, name in enumerate(names):
        try:
            _pull_one(name, store)
        except StokerError as error:
            print(f"stoker: {error}", file=sys.stderr)
            failed = True
        except KeyboardInterrupt:
            rest = " ".join(names[at:])
            print(f"stoker: Stopped. `stoker pull {rest}` goes on from here.", file=sys.stderr)
            raise typer.Exit(_INTERRUPTED) from None
    if failed:
        raise typer.Exit(1)


def download(name: str, settings: Settings) -> ModelSource:
    """For a model that is to run here. A copy on disk is taken as it is, with no request."""
    from stoker.catalog import find_model, ollama, pulling
    from stoker.cli.configs import Configurer

    store, check = settings.model_store, Configurer(settings).preflight
    if Path(name).expanduser().exists() or meant(name, ollama.manifests(store)):
        return find_model(name, store=store, check=check)
    with _progress() as report:
        return pulling.pull(name, store=store, report=report, check=check, complete=False)


def _pull_one(name: str, store: Path) -> None:
    from stoker.catalog.bases import find_base

    _announce(source := _fetch(name, store))
    if source.adapter:
        with _progress() as report:
            base = find_base(source, download=True, check=_warn_unless_servable, report=report)
        _announce(base)


def _fetch(name: str, store: Path) -> ModelSource:
    from stoker.catalog import find_model, ollama, pulling

    if Path(name).expanduser().exists():
        return find_model(name)
    try:
        with _progress() as report:
            return pulling.pull(name, store=store, report=report, check=_warn_unless_servable)
    except NoSuchModelError as error:
        # One that was made with `ollama create` is in no registry.
        if not (name.startswith(OLLAMA_PREFIX) and meant(name, ollama.manifests())):
            raise
        log.warning("The copy of %s that is here stays as it is. %s", name, error)
        return find_model(name, store=store)


def _announce(source: ModelSource) -> None:
    print(f"{source.id} ({source.format}, {in_words(source.size)}) is in {source.path}", flush=True)


def _warn_unless_servable(source: ModelSource) -> None:
    """It is downloaded all the same, as it may be meant for another machine or other flags."""
    from stoker.cli.configs import Configurer

    try:
        Configurer(Settings.load()).preflight(source)
    except (ModelError, SettingsError) as error:
        log.warning("`stoker serve` would refuse %s here. %s", source.id, error)


@contextmanager
def _progress() -> Iterator[ReportProgress]:
    """On standard error. A template or a licence comes too quickly to be worth showing."""
    from rich.console import Console

    console = Console(stderr=True)
    with _bars(console) if console.is_interactive else _lines() as show:
        yield lambda file: show(file) if file.total >= _LEAST_SHOWN_BYTES else None


@contextmanager
def _bars(console: "Console") -> Iterator[ReportProgress]:
    from rich import progress

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
    )
    tasks: dict[str, progress.TaskID] = {}

    def show(file: FileProgress) -> None:
        if file.digest not in tasks:
            bars.start()  # Not sooner, or it would draw over the log's first lines.
            tasks[file.digest] = bars.add_task(file.label, True, file.total, file.completed)
        bars.update(tasks[file.digest], completed=file.completed)

    try:
        yield show
    finally:
        if tasks:
            bars.stop()


@contextmanager
def _lines() -> Iterator[ReportProgress]:
    """One as a file begins, one as it ends, and one now and then between."""
    printed: dict[str, tuple[float, int]] = {}

    def show(file: FileProgress) -> None:
        when, completed = printed.get(file.digest, (float("-inf"), -1))
        due = time.monotonic() - when >= _LINE_SECONDS or file.completed == file.total
        if due and file.completed != completed:
            printed[file.digest] = time.monotonic(), file.completed
            amount = f"{in_words(file.completed)} of {in_words(file.total)}"
            print(f"{file.label}: {amount}", file=sys.stderr)

    yield show

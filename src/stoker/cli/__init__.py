"""The `stoker` command. Each command imports what it needs late, so that `--help` is instant."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from stoker import __version__
from stoker.cli import bench, cache, chat, gateway, models, pull, remove, running, serve, show
from stoker.cli.batch import command as batch_command
from stoker.core.errors import StokerError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(cls=serve.GroupedHelp)(serve.serve)
app.command()(chat.run)
app.command()(chat.chat)
app.command()(batch_command.batch)
app.command()(pull.pull)
app.command("list")(models.list_models)
app.command("rm")(remove.remove)
app.command()(show.show)
app.command()(running.ps)
app.command()(running.stop)
app.command()(bench.bench)
app.command(context_settings=gateway.PASS_THROUGH)(gateway.gateway)
app.add_typer(cache.app, name="cache")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"stoker {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """An OpenAI-compatible server for language models, for the machines people already have."""


def main() -> None:
    atexit.register(gc.freeze)  # Python would search every module for garbage as it exits.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A console may lack a name's letters.
    try:
        app(prog_name="stoker")
    except StokerError as error:
        sys.exit(f"stoker: {error}")

"""`stoker chat` and `stoker run`."""

import sys
from typing import Annotated

import typer

from stoker.cli.options import ServerKey, ServerUrl

_System = Annotated[str | None, typer.Option(metavar="TEXT", help="The system prompt.")]


def chat(
    model: Annotated[
        str | None,
        typer.Argument(help="As for `stoker serve`. Default: the server's first language model."),
    ] = None,
    system: _System = None,
    url: ServerUrl = None,
    api_key: ServerKey = None,
) -> None:
    """Chat in the terminal. With piped input, print only the answer."""
    _talk(model, "", system, url, api_key, pulls=False)


def run(
    model: Annotated[str, typer.Argument(help="As for `stoker pull`, or a path or a preset.")],
    prompt: Annotated[
        list[str] | None,
        typer.Argument(help="Piped input is put in front of it."),
    ] = None,
    system: _System = None,
    url: ServerUrl = None,
    api_key: ServerKey = None,
) -> None:
    """Answer one prompt, or chat. A model that is not here is downloaded first."""
    _talk(model, " ".join(prompt or ()), system, url, api_key, pulls=True)


def _talk(
    model: str | None,
    prompt: str,
    system: str | None,
    url: str | None,
    key: str | None,
    *,
    pulls: bool,
) -> None:
    from stoker.cli.terminal.finding import connect
    from stoker.cli.terminal.session import Session, read_piped_message

    message = prompt if sys.stdin.isatty() else read_piped_message(prompt)
    with connect(model, url, key, pulls=pulls) as (client, model_id):
        session = Session(client, model_id, system)
        if message:
            session.answer_once(message)
        else:
            session.converse()

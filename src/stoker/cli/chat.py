"""`stoker chat`."""

import sys
from typing import Annotated

import typer


def chat(
    model: Annotated[
        str | None,
        typer.Argument(
            help="As for `stoker serve`. Default: the server's first language model.",
            show_default=False,
        ),
    ] = None,
    system: Annotated[str | None, typer.Option(help="The system prompt.")] = None,
    url: Annotated[
        str | None,
        typer.Option(help="A server to use. Default: the one on this machine, or a new one."),
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(help="The server's key. Default: STOKER_API_KEY.")
    ] = None,
) -> None:
    """Chat in the terminal. With piped input, print only the answer."""
    from stoker.cli.terminal.finding import connect
    from stoker.cli.terminal.session import Session, read_piped_message

    message = None if sys.stdin.isatty() else read_piped_message()
    with connect(model, url, api_key) as (client, model_id):
        session = Session(client, model_id, system)
        if message is None:
            session.converse()
        else:
            session.answer_once(message)

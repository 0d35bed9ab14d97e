"""`stoker chat` and `stoker run`."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from stoker.cli.options import ServerKey, ServerUrl
from stoker.core.errors import StokerError
from stoker.core.images import Detail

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
    image: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="An image to ask about. Repeatable."),
    ] = None,
    detail: Annotated[Detail, typer.Option(help="Of images. `low` is the quickest.")] = "auto",
    system: _System = None,
    url: ServerUrl = None,
    api_key: ServerKey = None,
) -> None:
    """Answer one prompt, or chat. A model that is not here is downloaded first."""
    _talk(
        model,
        " ".join(prompt or ()),
        system,
        url,
        api_key,
        pulls=True,
        images=image or (),
        detail=detail,
    )


def _talk(
    model: str | None,
    prompt: str,
    system: str | None,
    url: str | None,
    key: str | None,
    *,
    pulls: bool,
    images: Sequence[str] = (),
    detail: Detail = "auto",
) -> None:
    from stoker.cli.terminal.finding import connect
    from stoker.cli.terminal.images import Attached
    from stoker.cli.terminal.session import Session, read_piped

    attached = [*map(Attached.read, images)]
    is_typing = sys.stdin.isatty()
    if isinstance(piped := "" if is_typing else read_piped(), Attached):
        attached, piped = [piped, *attached], ""
    if not (is_typing or piped.strip() or prompt or attached):
        raise StokerError("The input is empty. Pipe in a message, or run this in a terminal.")
    with connect(model, url, key, pulls=pulls) as (client, model_id):
        session = Session(client, model_id, system, attached, detail)
        if prompt or not is_typing:
            session.answer_once(piped, prompt)
        else:
            session.converse()

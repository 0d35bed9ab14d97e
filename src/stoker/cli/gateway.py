"""`stoker gateway`."""

from itertools import takewhile
from pathlib import Path
from typing import Annotated

import typer

from stoker.cli.settings import Settings

PASS_THROUGH = {"ignore_unknown_options": True}


def gateway(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            help="The replicas, then any flags of Shepherd Model Gateway (`smg launch --help`).",
            metavar="URL... [FLAG]...",
            show_default=False,
        ),
    ] = None,
    replicas_file: Annotated[
        Path | None,
        typer.Option(help="More URLs, one on each line. Changes apply while the gateway runs."),
    ] = None,
    host: Annotated[
        str | None, typer.Option(help="The address to listen on. Default: 127.0.0.1.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(help="The port to listen on; 0 takes a free one. Default: 8000.")
    ] = None,
    api_key: Annotated[
        list[str] | None,
        typer.Option(help="A key that clients must send, as on the replicas. Repeatable."),
    ] = None,
    api_key_file: Annotated[
        Path | None, typer.Option(help="A file of such keys, one on each line.")
    ] = None,
    open_access: Annotated[
        bool, typer.Option("--open-access", help="Listen beyond this machine with no key.")
    ] = False,
) -> None:
    """Offer several Stoker servers at one address."""
    from stoker.cli.access import read_keys
    from stoker.cli.api_keys import listed_keys
    from stoker.gateway.launch import run_gateway
    from stoker.server.access import is_loopback
    from stoker.server.serving import listen

    given = {
        "host": host,
        "port": port,
        "api_key": api_key or None,
        "api_key_file": api_key_file,
        "open_access": open_access or None,
    }
    settings = Settings.load(**{name: value for name, value in given.items() if value is not None})
    with listen(settings.host, settings.port) as trial:
        address, free_port = trial.getsockname()[:2]
    read_keys(settings, loopback=is_loopback(address))
    keys = list(dict.fromkeys(listed_keys(settings)))
    words = arguments or []
    urls = list(takewhile(lambda word: not word.startswith("-"), words))
    run_gateway(address, free_port, keys, urls=urls, file=replicas_file, flags=words[len(urls) :])

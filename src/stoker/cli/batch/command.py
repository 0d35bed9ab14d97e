"""The flags of `stoker batch`, and its exit status."""

import math
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from stoker.cli.options import ServerKey, ServerUrl
from stoker.core.errors import SettingsError

_LINES_FAILED = 3
_INTERRUPTED = 130


def batch(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="Records as CSV, TSV or JSONL, or requests in OpenAI's JSONL."
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .csv, .tsv or .jsonl file.")
    ],
    prompt: Annotated[
        str | None,
        typer.Option(metavar="TEXT|@FILE", help="For each record. {name} is its column `name`."),
    ] = None,
    system: Annotated[
        str | None, typer.Option(metavar="TEXT|@FILE", help="The system prompt.")
    ] = None,
    schema: Annotated[
        str | None,
        typer.Option(metavar="JSON|@FILE", help="Of replies. Its properties become columns."),
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Of each reply. Default: the model's.")
    ] = None,
    temperature: Annotated[
        float | None, typer.Option(min=0, max=100, metavar="T", help="Default: the model's.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="As for `stoker serve`. Default: each request's own, or the server's first.",
        ),
    ] = None,
    url: ServerUrl = None,
    api_key: ServerKey = None,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Of INPUT. Default: UTF-8, UTF-16 or Windows-1252."),
    ] = None,
    header_line: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Default: the line that has the prompt's columns."),
    ] = None,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace OUTPUT, and an unfinished job that differs."),
    ] = False,
) -> None:
    """Run a prompt over every record of a file, or a file of requests.

    It uses a running server, or starts its own. Run again after Ctrl-C or a crash, it goes on where
    it stopped. The exit status is 3 if OUTPUT was written and some lines failed.

    \b
    stoker batch reviews.csv -o out.csv --prompt "Summarise: {review}"
    stoker batch requests.jsonl -o results.jsonl
    """
    from stoker.cli.batch.job import run_job
    from stoker.cli.batch.order import Order

    if math.isnan(temperature or 0):
        raise SettingsError("--temperature: give a number, such as 0 or 0.7.")
    order = Order(
        source=source,
        output=output,
        prompt=prompt,
        system=system,
        schema=schema,
        max_tokens=max_tokens,
        temperature=temperature,
        model=model,
        url=url,
        api_key=api_key,
        encoding=encoding,
        header_line=header_line,
        overwrite=overwrite,
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        tally = run_job(order)
    except KeyboardInterrupt:
        print("stoker: Stopped. The same command goes on from here.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None
    if tally.failed:
        raise typer.Exit(_LINES_FAILED)

"""`stoker bench`."""

import json
import sys
from typing import Annotated

import typer

from stoker.core.errors import SettingsError

_DEFAULT_WORKLOADS = "decode,prompt,users"


def bench(
    servers: Annotated[
        list[str],
        typer.Argument(
            help="Each a URL, or a command with {port} in it, and optionally LABEL= before that.",
            metavar="SERVER...",
            show_default=False,
        ),
    ],
    workloads: Annotated[
        str,
        typer.Option(
            help="Any of decode, prose, code, prompt, users, shared-prompt, rewrite, gap, start, "
            "restart, agent, conversations, extract, constrained, bulk, batch-prompt, "
            "batch-decode, picture, picture-again, picture-gap, embed and embed-clients, with "
            "commas between."
        ),
    ] = _DEFAULT_WORKLOADS,
    rounds: Annotated[int, typer.Option(min=1, help="Runs of each workload.")] = 3,
    model: Annotated[str | None, typer.Option(help="Default: each server's first.")] = None,
    api_key: Annotated[str | None, typer.Option(help="Sent to every server.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every sample as JSON.")] = False,
) -> None:
    """Measure OpenAI-compatible servers in turn, and compare the first with the others."""
    import asyncio

    from rich.console import Console

    from stoker.bench import results
    from stoker.bench.runner import Runner
    from stoker.bench.target import Target
    from stoker.bench.workloads import WORKLOADS

    try:
        chosen = [WORKLOADS[name.strip()] for name in workloads.split(",")]
    except KeyError as error:
        raise SettingsError(
            f"--workloads: there is no {error}. Choose from {', '.join(WORKLOADS)}."
        ) from None
    targets = [Target(server, model, api_key) for server in servers]
    runner = Runner(targets, rounds, say=lambda line: print(line, file=sys.stderr))
    rows = asyncio.run(runner.run(chosen))
    if as_json:
        print(json.dumps(results.as_json(rows), indent=2))
    else:
        Console().print(results.as_table(rows))
    if any(figure.failure for row in rows for figure in row.figures):
        raise typer.Exit(1)

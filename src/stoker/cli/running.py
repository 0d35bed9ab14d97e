"""`stoker ps` and `stoker stop`, which ask a running server."""

from typing import Annotated

import typer

from stoker.cli.options import ServerKey, ServerUrl
from stoker.cli.tables import print_table
from stoker.core.requests import Json
from stoker.core.sizes import in_words


def ps(url: ServerUrl = None, api_key: ServerKey = None) -> None:
    """List the models that a running server has loaded."""
    from stoker.cli.terminal.finding import running_server

    with running_server(url, api_key) as client:
        models = client.models()
    rows = [_row(each) for each in models if each["state"] != "unloaded"]
    if rows:
        print_table(("Model", "State", "Memory", "Context", "Requests", "Unloads"), rows)
    else:
        print("No model is loaded.")


def stop(
    models: Annotated[list[str], typer.Argument(help="As `stoker ps` has it.")],
    url: ServerUrl = None,
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="An admin key. Default: STOKER_ADMIN_KEY.")
    ] = None,
) -> None:
    """Unload models. The server needs --manage-models."""
    from stoker.cli.terminal.finding import running_server

    with running_server(url, api_key, as_admin=True) as client:
        for name in models:
            client.unload(name)
            busy = client.model(name)["loaded"]
            print(
                f"{name} will be unloaded when its requests end."
                if busy
                else f"{name} is unloaded."
            )


def _row(model: Json) -> tuple[str, ...]:
    context = f"{model['context_length']:,}" if model["loaded"] else ""
    if "memory_bytes" not in model:
        shared = f"in {model['parent']}" if model["parent"] else ""
        return model["id"], model["state"], shared, context, "", ""
    requests = str(model["running"] + model["waiting"])
    unloads = _when(model.get("unloads_in_seconds")) if model["loaded"] else ""
    return model["id"], model["state"], in_words(model["memory_bytes"]), context, requests, unloads


def _when(seconds: float | None) -> str:
    if seconds is None:
        return "when memory is needed"
    return f"in {seconds / 60:.0f} min" if seconds >= 100 else f"in {seconds:.0f} s"

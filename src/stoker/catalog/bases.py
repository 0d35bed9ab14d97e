"""Finding the model that a LoRA adapter is applied to."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from stoker.catalog import Check, find_model
from stoker.catalog.hub_names import parse_name, parse_url
from stoker.core.downloads import ReportProgress
from stoker.core.errors import ModelError
from stoker.core.models import ModelSource

_SNAPSHOT = re.compile(r".*[/\\]models--(.+?)--(.+?)[/\\]snapshots[/\\]([0-9a-f]{40})[/\\]?")
"""A path in the hub's cache, on the machine that trained the adapter."""


def find_base(
    adapter: ModelSource,
    *,
    download: bool,
    check: Check | None = None,
    report: ReportProgress | None = None,
) -> ModelSource:
    from stoker.catalog import hub, hub_cache

    name = _base_name(adapter)
    store = adapter.path.parents[1] if adapter.modelfile else None  # Its base is beside it.
    try:
        if Path(name).exists() or not (on_hub := parse_name(name)):
            return find_model(name, store=store)
        # It was trained on the hub's model, for which none of Ollama's may stand in.
        if download:
            return hub.fetch(on_hub, name, check, report=report)
        if base := hub_cache.downloaded(on_hub):
            return base
        raise ModelError(f"It is not on this machine: run `stoker pull {name}`.")
    except ModelError as error:
        raise ModelError(
            f"The base of {adapter.id} cannot be used. {error} --lora-base names another base."
        ) from None


def served_as(base: ModelSource, served: Iterable[ModelSource]) -> ModelSource | None:
    """The one that has the same files, whatever it is called."""
    path = os.path.realpath(base.path)
    return next((each for each in served if os.path.realpath(each.path) == path), None)


def _base_name(adapter: ModelSource) -> str:
    """What the adapter says, as `find_model` takes it."""
    assert adapter.adapter is not None
    if not (name := adapter.adapter.base):
        raise ModelError(f"{adapter.id} does not say what its base is. Name it with --lora-base.")
    if adapter.modelfile:
        return name
    if snapshot := _SNAPSHOT.fullmatch(name):
        return "{}/{}@{}".format(*snapshot.groups())
    # What comes from the hub must not choose which of this machine's files are served.
    for folder in (Path(), adapter.path.parent) if adapter.owner == "local" else ():
        if os.path.exists(path := folder / os.path.expanduser(name)):  # noqa: PTH110, PTH111
            return str(path)
    if not os.path.lexists(name) and (on_hub := parse_url(name) or parse_name(name)):
        return str(on_hub)
    raise ModelError(
        f"{adapter.id} gives its base as {name!r}, which is neither a Hugging Face name nor a "
        "path that it can use here. Name the base with --lora-base."
    )

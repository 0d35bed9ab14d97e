"""Finding models: on the hub, in a folder or in Ollama's store."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from stoker.catalog import ollama
from stoker.catalog.folders import inspect, local_id
from stoker.catalog.hub_names import HubName, parse_name, parse_url
from stoker.catalog.ollama_names import parse_registry_name
from stoker.core.errors import ModelError, NoSuchModelError
from stoker.core.models import ModelSource
from stoker.core.names import OLLAMA_PREFIX, meant

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # Read once, as that library is imported.

Check: TypeAlias = Callable[[ModelSource], None]
"""Sees a model before its weights are downloaded, and raises a `ModelError` to stop that.

Its config and tokenizer are on disk by then. Of a GGUF file, only the size is known.
"""


def find_model(
    name: str, *, store: Path | None = None, check: Check | None = None, background: bool = False
) -> ModelSource:
    """Takes what a user typed, and downloads the model if it is on the hub and not yet here.

    `store` is the folder of models that were pulled from Ollama's registry, which is never asked.
    In the `background`, a download shows no progress and does not hold up the process's exit.
    """
    path = Path(name).expanduser()
    if path.exists():
        return inspect(path, model_id=local_id(path), owner="local")
    if name.startswith(OLLAMA_PREFIX):
        return ollama.find(name, store)
    if on_hub := parse_url(name) or parse_name(name):
        from stoker.catalog.hub import fetch

        copy = ollamas_copy(name, on_hub, store)
        return copy or fetch(on_hub, id_of(name), check, background=background)
    known = ollama.manifests(store)
    if found := meant(name, known):
        return ollama.inspect(name, known[found])
    if parse_registry_name(name):
        raise NoSuchModelError(
            f"{name!r} is neither a path that exists nor a model that `stoker list` shows. "
            f"`stoker pull {name}` downloads it, if Ollama's registry has it."
        )
    raise NoSuchModelError(
        f"{name!r} is neither a path that exists nor a Hugging Face name such as "
        "HuggingFaceTB/SmolLM2-360M-Instruct. `stoker list` shows the models on this machine."
    )


def ollamas_copy(name: str, on_hub: HubName, store: Path | None) -> ModelSource | None:
    """A sound model of that name in Ollama's store or ours, unless the hub's cache has one."""
    from stoker.catalog.hub_cache import downloaded

    known = ollama.manifests(store)
    if (found := meant(name, known)) and not downloaded(on_hub):
        with suppress(ModelError):
            return ollama.inspect(name, known[found])
    return None


def id_of(name: str) -> str:
    """What requests call the model: what the user typed, unless that is a path or a URL."""
    path = Path(name).expanduser()
    return local_id(path) if path.exists() else str(parse_url(name) or name)

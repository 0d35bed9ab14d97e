"""Finding models: on the hub, in a folder or in Ollama's store."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from stoker.catalog import ollama
from stoker.catalog.folders import inspect, local_id
from stoker.catalog.hub_names import parse_name, parse_url
from stoker.core.errors import NoSuchModelError
from stoker.core.models import ModelSource
from stoker.core.names import OLLAMA_PREFIX

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # Read once, as that library is imported.

Check: TypeAlias = Callable[[ModelSource], None]
"""Sees a model before its weights are downloaded, and raises a `ModelError` to stop that.

Its config and tokenizer are on disk by then. Of a GGUF file, only the size is known.
"""


def find_model(
    name: str, *, store: Path | None = None, check: Check | None = None, background: bool = False
) -> ModelSource:
    """Takes what a user typed, and downloads the model if it is on the hub and not yet here.

    `store` is the folder of models that were pulled from Ollama's registry.
    In the `background`, a download shows no progress and does not hold up the process's exit.
    """
    path, model_id = Path(name).expanduser(), id_of(name)
    if path.exists():
        return inspect(path, model_id=model_id, owner="local")
    if name.startswith(OLLAMA_PREFIX):
        return ollama.find(name, store)
    if not (on_hub := parse_url(name) or parse_name(name)):
        raise NoSuchModelError(
            f"{name!r} is neither a path that exists nor a Hugging Face name such as "
            "HuggingFaceTB/SmolLM2-360M-Instruct. `stoker list` shows the models on this machine."
        )
    from stoker.catalog.hub import fetch

    path = fetch(on_hub, model_id, check, background=background)
    return inspect(path, model_id=model_id, owner=on_hub.owner)


def id_of(name: str) -> str:
    """What requests call the model: what the user typed, unless that is a path or a URL."""
    path = Path(name).expanduser()
    return local_id(path) if path.exists() else str(parse_url(name) or name)

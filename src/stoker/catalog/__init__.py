"""Finding models: on the hub, in a folder or in Ollama's store."""

import re
from pathlib import Path

from stoker.catalog import ollama
from stoker.catalog.folders import inspect, local_id
from stoker.core.errors import NoSuchModelError
from stoker.core.models import ModelSource

_HUB_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(:(?P<variant>[\w.-]+))?")


def find_model(name: str, *, background: bool = False) -> ModelSource:
    """Takes what a user typed, and downloads the model if it is on the hub and not yet here.

    In the `background`, a download shows no progress and does not hold up the process's exit.
    """
    path = Path(name).expanduser()
    if path.exists():
        return inspect(path, model_id=local_id(path), owner="local")
    if name.startswith(ollama.PREFIX):
        return ollama.find(name)
    if _means_a_path(name) or not (on_hub := _HUB_NAME.fullmatch(name)):
        raise NoSuchModelError(
            f"{name!r} is neither a path that exists nor a Hugging Face name such as "
            "HuggingFaceTB/SmolLM2-360M-Instruct. `stoker list` shows the models on this machine."
        )
    from stoker.catalog.hub import fetch

    path = fetch(on_hub["repository"], on_hub["variant"], background=background)
    return inspect(path, model_id=name, owner=on_hub["owner"])


def _means_a_path(name: str) -> bool:
    """A mistyped path is not sent to the hub. `owner/repo:file.gguf` is a hub name."""
    return name.partition(":")[0].lower().endswith((".gguf", ".onnx")) or name.startswith("models/")

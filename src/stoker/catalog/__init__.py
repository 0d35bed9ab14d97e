"""Finding models: on the hub or in a folder."""

import re
from pathlib import Path

from stoker.catalog.folders import inspect
from stoker.core.errors import ModelError
from stoker.core.models import ModelSource

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def find_model(name: str) -> ModelSource:
    """Takes what a user typed, and downloads the model if it is on the hub and not yet here."""
    path = Path(name).expanduser()
    if path.exists():
        return inspect(path, model_id=path.absolute().resolve().name, owner="local")
    if not _HUB_NAME.fullmatch(name):
        raise ModelError(
            f"{name!r} is neither a path that exists nor a Hugging Face name such as "
            "HuggingFaceTB/SmolLM2-360M-Instruct."
        )
    from stoker.catalog.hub import fetch

    return inspect(fetch(name), model_id=name, owner=name.partition("/")[0])

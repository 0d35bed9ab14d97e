"""The spellings of a model's name that mean the same model, as they do to Ollama."""

import re

OLLAMA_PREFIX = "ollama:"
DEFAULT_TAG = "latest"
_PLACE = re.compile(r"(ollama:)?(registry\.ollama\.ai/)?(library/|(hf|huggingface)\.co/)?")


def name_key(name: str) -> str:
    """The same for `Llama3.2`, `llama3.2:latest` and `ollama:llama3.2`."""
    return _PLACE.sub("", name.strip().lower(), count=1).removesuffix(f":{DEFAULT_TAG}")


def tagged(name: str) -> str:
    return name if ":" in name.rpartition("/")[2] else f"{name}:{DEFAULT_TAG}"

"""The spellings of a model's name that mean the same model, as they do to Ollama."""

import re
from collections.abc import Collection

OLLAMA_PREFIX = "ollama:"
DEFAULT_TAG = "latest"
_PLACE = re.compile(r"(ollama:)?(registry\.ollama\.ai/)?(library/|(hf|huggingface)\.co/)?")


def name_key(name: str) -> str:
    """The same for `Llama3.2`, `llama3.2:latest` and `ollama:llama3.2`."""
    return _PLACE.sub("", name.strip().lower(), count=1).removesuffix(f":{DEFAULT_TAG}")


def tagged(name: str) -> str:
    return name if ":" in name.rpartition("/")[2] else f"{name}:{DEFAULT_TAG}"


def meant(name: str, names: Collection[str]) -> str | None:
    """Which of `names` it is a spelling of. The closest spelling is taken."""
    for spelling in (name, OLLAMA_PREFIX + tagged(name)):
        if spelling in names:
            return spelling
    key = name_key(name)
    if same := [each for each in names if name_key(each) == key]:
        return same[0]
    # A GGUF repository is listed by quantisation, and pulled with none as well.
    quantised = [each for each in names if name_key(each).partition(":")[0] == key]
    is_repository = "/" in key and len(quantised) == 1 and not name.startswith(OLLAMA_PREFIX)
    return quantised[0] if is_repository else None

"""The spellings of a model's name that mean the same model, as they do to Ollama."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeVar

OLLAMA_PREFIX = "ollama:"
DEFAULT_TAG = "latest"
_NAME = re.compile(
    r"(?P<ollama>(?:ollama:)?(?:registry\.ollama\.ai/)?)(?:library/|(?P<hub>(?:hf|huggingface)\.co/))?"
)

_Entry = TypeVar("_Entry")


class _Name(NamedTuple):
    key: str
    says_ollama: bool
    says_hub: bool

    @property
    def says_registry(self) -> bool:
        """Ollama's store also holds models from the hub."""
        return self.says_ollama and not self.says_hub

    def may_mean(self, other: "_Name") -> bool:
        """`team/model` on the hub and in Ollama's registry are different people's."""
        if self.says_ollama and not other.says_ollama:
            return False
        return not (self.says_hub and other.says_registry)


def name_key(name: str) -> str:
    """The same for `Llama3.2`, `llama3.2:latest` and `ollama:llama3.2`."""
    return _parsed(name).key


def tagged(name: str) -> str:
    return name if ":" in name.rpartition("/")[2] else f"{name}:{DEFAULT_TAG}"


def meant(name: str, names: Collection[str]) -> str | None:
    """Which of `names` it is a spelling of. The closest spelling is taken."""
    for spelling in (name, OLLAMA_PREFIX + tagged(name)):
        if spelling in names:
            return spelling
    wanted = _parsed(name)
    alike = {each: other for each in names if (other := _parsed(each)).key == wanted.key}
    able = (each for each, other in alike.items() if wanted.may_mean(other))
    return min(able, key=lambda each: alike[each].says_hub != wanted.says_hub, default=None)


def only_quantisation(repository: str, names: Collection[str]) -> str | None:
    """A GGUF repository of the hub is listed by quantisation, and may be pulled with none."""
    wanted = _parsed(repository)
    if "/" not in wanted.key or wanted.says_registry:
        return None
    on_hub = (each for each in names if not _parsed(each).says_registry)
    found = [each for each in on_hub if name_key(each).partition(":")[0] == wanted.key]
    return found[0] if len(found) == 1 else None


def entry_for(model: str, entries: Mapping[str, _Entry], among: Collection[str]) -> _Entry | None:
    """The one whose key means this model, and no other of those `among` which it is served."""
    if model in entries:
        return entries[model]
    spellings = (name for name in entries if name_key(name) == name_key(model))
    return next(
        (entries[name] for name in spellings if meant(name, among or [model]) == model), None
    )


def _parsed(name: str) -> _Name:
    text = name.strip().lower()
    place = _NAME.match(text)
    assert place  # It may be empty.
    key = text[place.end() :].removesuffix(f":{DEFAULT_TAG}")
    return _Name(key, bool(place["ollama"]), bool(place["hub"]))

"""What people ask about a model before they choose it."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from stoker.core.models import ModelCard, ModelSource
from stoker.core.requests import Json
from stoker.core.sampling import Sampling


@dataclass(frozen=True, slots=True)
class TensorFacts:
    type: str
    shape: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class ModelFacts:
    """From the headers of its files. What a format does not tell is empty."""

    family: str
    quantisation: str
    metadata: Json
    """Under GGUF's keys, whatever the format."""
    tensors: Mapping[str, TensorFacts]

    @property
    def parameters(self) -> int:
        return sum(math.prod(each.shape) for each in self.tensors.values())

    @property
    def parameter_size(self) -> str:
        """As in `3.2B`."""
        units = ((1e9, "B", 1), (1e6, "M", 2), (1e3, "K", 0))
        for unit, letter, digits in units:
            if self.parameters >= unit:
                return f"{round(self.parameters / unit, digits):g}{letter}"
        return str(self.parameters or "")


@dataclass(frozen=True, slots=True)
class Description:
    """All that `stoker show` tells."""

    source: ModelSource
    facts: ModelFacts
    context: int | None
    capabilities: tuple[str, ...]
    """In Ollama's words: completion, tools, thinking, insert, embedding. And rerank."""
    card: ModelCard | None
    """A language model's, with the operator's settings."""

    @property
    def defaults(self) -> Json:
        """What it has for a request's fields, where that is not what every model has."""
        if not (card := self.card):
            return {}
        plain = asdict(Sampling()) | {"logit_bias": card.sampling.logit_bias}
        sampling = {name: getattr(card.sampling, name) for name in plain}
        chosen = {name: value for name, value in sampling.items() if value != plain[name]}
        limits = {"max_tokens": card.max_tokens, "stop": card.stop}
        return chosen | {name: value for name, value in limits.items() if value}

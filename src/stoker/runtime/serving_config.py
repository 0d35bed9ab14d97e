"""A model as the operator wants it served."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from stoker.core.models import EngineOptions, LoadOptions, ModelCard, ModelSource


@dataclass(frozen=True, slots=True)
class ServingConfig:
    source: ModelSource
    options: LoadOptions
    engine: EngineOptions = field(default_factory=EngineOptions)
    draft: ModelSource | None = None
    template: str | None = None
    sampling: Mapping[str, Any] = field(default_factory=dict)
    max_tokens: int | None = None
    truncate: bool = False
    """Whether a text that is too long to embed or rerank is cut, unless the request says."""
    prompts: Mapping[str, str] = field(default_factory=dict)
    """What is put in front of a text to embed, by name. They add to the model's own."""
    implied: bool = False
    """It is served only because it is an adapter's base."""

    def amend(self, card: ModelCard) -> ModelCard:
        """The operator's settings override the model's own."""
        return replace(
            card,
            templates={"default": self.template} if self.template else card.templates,
            sampling=card.sampling.overridden(self.sampling),
            max_tokens=self.max_tokens or card.max_tokens,
        )

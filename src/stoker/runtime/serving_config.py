"""A model as the operator wants it served."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from stoker.core.models import EngineOptions, LoadOptions, ModelCard, ModelSource
from stoker.core.requests import Message


@dataclass(frozen=True, slots=True)
class Defaults:
    """For what a request leaves out. None leaves it to the layer below, and last to the model."""

    template: str | None = None
    system: str | None = None
    examples: tuple[Message, ...] | None = None
    stop: tuple[str, ...] | None = None
    max_tokens: int | None = None
    sampling: Mapping[str, Any] = field(default_factory=dict)

    def over(self, below: "Defaults") -> Self:
        return replace(
            self,
            template=self.template or below.template,
            system=below.system if self.system is None else self.system,
            examples=below.examples if self.examples is None else self.examples,
            stop=below.stop if self.stop is None else self.stop,
            max_tokens=self.max_tokens or below.max_tokens,
            sampling={**below.sampling, **self.sampling},
        )

    def amend(self, card: ModelCard) -> ModelCard:
        both = self.over(Defaults(None, card.system, card.examples, card.stop, card.max_tokens))
        return replace(
            card,
            templates={"default": both.template} if both.template else card.templates,
            system=both.system or "",
            examples=both.examples or (),
            stop=both.stop or (),
            max_tokens=both.max_tokens,
            sampling=card.sampling.overridden(both.sampling),
        )


@dataclass(frozen=True, slots=True)
class ServingConfig:
    source: ModelSource
    options: LoadOptions
    engine: EngineOptions = field(default_factory=EngineOptions)
    draft: ModelSource | None = None
    defaults: Defaults = field(default_factory=Defaults)
    truncate: bool = False
    """Whether a text that is too long to embed or rerank is cut, unless the request says."""
    prompts: Mapping[str, str] = field(default_factory=dict)
    """What is put in front of a text to embed, by name. They add to the model's own."""
    implied: bool = False
    """Only a request that names it gets it: a preset, or a base that only its adapter brought."""
    preset_of: str | None = None
    """The model that it differs from only in its defaults, and whose worker it shares."""

    @property
    def is_named_preset(self) -> bool:
        """One from `stoker.toml`, which has no files of its own."""
        return self.implied and self.preset_of is not None

    @property
    def base(self) -> str | None:
        return self.preset_of or (self.source.adapter.base if self.source.adapter else None)

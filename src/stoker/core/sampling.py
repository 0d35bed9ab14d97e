"""How the next token is chosen."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field

# The bounds are the same in a request and in a model's files.
Temperature = Annotated[float, Field(ge=0, le=100)]
Share = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
RepetitionPenalty = Annotated[float, Field(ge=0.01, le=100)]
TypicalShare = Annotated[
    float,
    Field(ge=0, description="0 and 1 turn it off."),
    AfterValidator(lambda share: min(share, 1.0) or 1.0),
]
Window = Annotated[int, Field(ge=-1, description="-1 means every token, and 0 none.")]

DRY_BASE = 1.75


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int | None = None
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    seed: int | None = None
    typical_p: float = 1.0
    repeat_last_n: int = -1
    """How far back the presence, frequency and repetition penalties look. -1 is all the way."""
    dry_multiplier: float = 0.0
    dry_base: float = DRY_BASE
    dry_allowed_length: int = 2
    dry_penalty_last_n: int = -1
    dry_sequence_breakers: tuple[str, ...] = ("\n", ":", '"', "*")

    @cached_property
    def packed_bias(self) -> tuple["array[int]", "array[float]"]:
        """The tokens and the values of `logit_bias`, made once for all the choices of a request."""
        return array("q", self.logit_bias), array("f", self.logit_bias.values())

    def overridden(self, choices: Mapping[str, Any]) -> Self:
        """Layers explicit choices, by field name, over these defaults."""
        return replace(self, **choices)

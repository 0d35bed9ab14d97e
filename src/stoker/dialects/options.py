"""The fields that shape a reply in the same way on every route: sampling, limits and stops."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field

from stoker.core.requests import Json, Options
from stoker.core.sampling import (
    DRY_BASE,
    Penalty,
    RepetitionPenalty,
    Sampling,
    Share,
    Temperature,
    TypicalShare,
    Window,
)
from stoker.dialects.foreign import Api, screened, spellings
from stoker.dialects.formats import FormatsBody
from stoker.dialects.wire import Body

_MOST_STOP_TOKENS = 1024
_RANDOM_SEEDS = (-1, 2**32 - 1)
"""llama.cpp's seed is unsigned, so its clients spell -1 either way."""


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_biases(value: Any) -> Any:
    """llama-server also takes a list of pairs, and false for a ban."""
    if isinstance(value, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in value):
        value = {str(token): bias for token, bias in value}
    if isinstance(value, dict):
        return {token: -100 if bias is False else bias for token, bias in value.items()}
    return value


def _as_breakers(value: Any) -> Any:
    """Front ends send what was typed: a JSON array, one without brackets, or texts and commas."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        texts = json.loads(value if value.lstrip().startswith("[") else f"[{value}]", strict=False)
        if all(isinstance(text, str) for text in texts):
            return [text.encode(errors="ignore").decode() for text in texts]
    return value.split(",")


TokenLimit = Annotated[int, Field(ge=-2, description="-1 and -2 mean the rest of the context.")]
Budget = Annotated[
    int,
    Field(ge=-1, description="-1 means no limit."),
    AfterValidator(lambda tokens: None if tokens < 0 else tokens),
]
Biases = Annotated[dict[int, Annotated[float, Field(ge=-100, le=100)]], BeforeValidator(_as_biases)]
Breakers = Annotated[
    tuple[str, ...],
    Field(max_length=256),
    BeforeValidator(_as_breakers, json_schema_input_type=str | list[str]),
]
DryBase = Annotated[
    float,
    Field(description=f"Below 1 means the default, {DRY_BASE}."),
    AfterValidator(lambda base: base if base >= 1 else DRY_BASE),
]
Seed = Annotated[int, AfterValidator(lambda seed: None if seed in _RANDOM_SEEDS else seed)]
Stops = Annotated[
    list[Annotated[str, Field(max_length=1000)]],
    Field(max_length=64),
    BeforeValidator(_as_list, json_schema_input_type=str | list[str]),
]


class SamplingBody(Body):
    temperature: Temperature | None = None
    top_p: Share | None = None
    top_k: Annotated[int, Field(ge=-1, description="0 and -1 mean no limit.")] | None = None
    min_p: Share | None = None
    typical_p: TypicalShare | None = Field(None, validation_alias=spellings("typical_p"))
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: RepetitionPenalty | None = Field(
        None, validation_alias=spellings("repetition_penalty")
    )
    repeat_last_n: Window | None = None
    dry_multiplier: Annotated[float, Field(ge=0)] | None = None
    dry_base: DryBase | None = None
    dry_allowed_length: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    dry_penalty_last_n: Window | None = None
    dry_sequence_breakers: Breakers | None = None
    logit_bias: Biases | None = None
    seed: Seed | None = Field(None, validation_alias=spellings("seed"))

    def sampling(self) -> Json:
        chosen = {
            each.name: getattr(self, each.name)
            for each in fields(Sampling)
            if each.name in self.model_fields_set
        }
        if chosen.get("top_k", 1) <= 0:
            chosen["top_k"] = None
        return chosen

    def unknown_keys(self) -> Iterator[str]:
        yield from super().unknown_keys()
        # SillyTavern's default, which KoboldCpp takes for no limit and llama-server for off.
        if self.dry_multiplier and self.dry_penalty_last_n == 0:
            yield "dry_multiplier"


class OptionsBody(SamplingBody, FormatsBody):
    api: ClassVar[Api]

    model: str | None = None
    stream: bool = False
    max_tokens: TokenLimit | None = Field(None, validation_alias=spellings("max_tokens"))
    stop: Stops = []
    stop_sequences: Stops = Field([], validation_alias=spellings("stop_sequences"))
    stop_token_ids: Annotated[list[int], Field(max_length=_MOST_STOP_TOKENS)] = []
    ignore_eos: bool = Field(False, validation_alias=spellings("ignore_eos"))
    do_sample: bool = True
    repetition_penalty_range: Window | None = Field(
        None,
        validation_alias=spellings("repetition_penalty_range"),
        description="Overrides repeat_last_n. Here 0 means every token.",
    )
    cache_salt: str = ""

    @classmethod
    def parse(cls, data: Json) -> Self:
        return super().parse(screened(data, cls.api))

    def sampling(self) -> Json:
        chosen = super().sampling()
        if self.repetition_penalty_range is not None:
            chosen["repeat_last_n"] = self.repetition_penalty_range or -1
        return chosen if self.do_sample else chosen | {"temperature": 0.0}

    def unknown_keys(self) -> Iterator[str]:
        yield from super().unknown_keys()
        if self.repeat_last_n not in (None, self.sampling().get("repeat_last_n")):
            yield "repeat_last_n"

    def options(self, logprobs: int | None = None) -> Options:
        return Options(
            sampling=self.sampling(),
            max_tokens=self.max_tokens,
            stop=tuple(dict.fromkeys(filter(None, self.stop + self.stop_sequences))),
            stop_tokens=tuple(self.stop_token_ids),
            ignore_eos=self.ignore_eos,
            logprobs=logprobs,
            output_format=self.to_format(),
            cache_salt=self.cache_salt,
        )

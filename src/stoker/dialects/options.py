"""The fields that shape a reply in the same way on every route: sampling, limits and stops."""

from dataclasses import fields
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field

from stoker.core.requests import Json, Options
from stoker.core.sampling import Penalty, RepetitionPenalty, Sampling, Share, Temperature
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


TokenLimit = Annotated[int, Field(ge=-2, description="-1 and -2 mean the rest of the context.")]
Budget = Annotated[
    int,
    Field(ge=-1, description="-1 means no limit."),
    AfterValidator(lambda tokens: None if tokens < 0 else tokens),
]
Biases = Annotated[dict[int, Annotated[float, Field(ge=-100, le=100)]], BeforeValidator(_as_biases)]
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
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: RepetitionPenalty | None = Field(
        None, validation_alias=spellings("repetition_penalty")
    )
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
    cache_salt: str = ""

    @classmethod
    def parse(cls, data: Json) -> Self:
        return super().parse(screened(data, cls.api))

    def options(self, logprobs: int | None = None) -> Options:
        return Options(
            sampling=self.sampling() | ({} if self.do_sample else {"temperature": 0.0}),
            max_tokens=self.max_tokens,
            stop=tuple(dict.fromkeys(filter(None, self.stop + self.stop_sequences))),
            stop_tokens=tuple(self.stop_token_ids),
            ignore_eos=self.ignore_eos,
            logprobs=logprobs,
            output_format=self.to_format(),
            cache_salt=self.cache_salt,
        )

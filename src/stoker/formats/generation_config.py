"""generation_config.json: how a model's makers want it sampled, and what ends its replies."""

# ruff: noqa: RUF012  (Pydantic copies mutable defaults.)

from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict

from stoker.core.sampling import (
    Penalty,
    RepetitionPenalty,
    Sampling,
    Share,
    Temperature,
    TypicalShare,
)
from stoker.formats.documents import JsonDocument, as_list
from stoker.formats.model_config import TokenIds

BANNED = -100.0
"""The bias that bans a token, as in OpenAI's API."""
_BOOKKEEPING = (
    *("_", "transformers_version", "bos_token_id", "pad_token_id", "decoder_start_token_id"),
    *("use_cache", "cache_", "output_", "return_dict_in_generate", "trust_remote_code"),
    *("assistant_", "num_assistant_", "target_lookbehind"),
)
"""The beginnings of keys that have no bearing on a reply."""
_NEUTRAL = {
    "max_length": 20,
    "num_beams": 1,
    "num_beam_groups": 1,
    "num_return_sequences": 1,
    "length_penalty": 1,
    "encoder_repetition_penalty": 1,
}
"""Some files spell out every default. Those of the other keys are zero, false or empty."""


class GenerationConfig(JsonDocument):
    model_config = ConfigDict(extra="allow")

    eos_token_id: TokenIds = []
    max_new_tokens: int | None = None
    stop_strings: Annotated[list[str], BeforeValidator(as_list)] = []

    do_sample: bool = True
    """transformers' default is false, but an API's clients expect sampling."""
    temperature: Temperature = 1
    top_p: Share = 1
    top_k: int = 0
    min_p: Share = 0
    typical_p: TypicalShare = 1
    repetition_penalty: RepetitionPenalty = 1
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    suppress_tokens: list[int] = []
    bad_words_ids: list[list[int]] = []

    def sampling(self, vocabulary: int) -> Sampling:
        """As in transformers, ids beyond the `vocabulary` ban nothing."""
        banned = self.suppress_tokens + [word[0] for word in self.bad_words_ids if len(word) == 1]
        return Sampling(
            temperature=self.temperature if self.do_sample else 0,
            top_p=self.top_p,
            top_k=self.top_k if self.top_k > 0 else None,
            min_p=self.min_p,
            typical_p=self.typical_p,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repetition_penalty=self.repetition_penalty,
            logit_bias={token: BANNED for token in banned if 0 <= token < vocabulary},
        )

    def unimplemented(self) -> Iterator[str]:
        """The keys that ask for something that Stoker does not do."""
        for key, value in (self.model_extra or {}).items():
            if value and value != _NEUTRAL.get(key) and not key.startswith(_BOOKKEEPING):
                yield key
        if any(len(word) > 1 for word in self.bad_words_ids):
            yield "bad_words_ids of several tokens"

"""The model's own log-probabilities, before any penalty, mask or temperature."""

from dataclasses import dataclass, field

import numpy as np

from stoker.core.backend import Logits
from stoker.core.events import TokenLogprob
from stoker.core.tokenizer import Tokenizer
from stoker.engine.sampler import largest

_LOWEST = -9999.0
"""What OpenAI reports for an impossible token. JSON has no infinity."""


@dataclass(frozen=True, slots=True)
class PromptLogprobs:
    """Of a prompt's first tokens, each with this many `alternatives`."""

    values: list[TokenLogprob] = field(default_factory=list)
    alternatives: int = 0

    def __len__(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        """Roughly, as Python objects."""
        return len(self.values) * (200 + 130 * self.alternatives)

    def prefix(self, length: int, alternatives: int | None = None) -> "PromptLogprobs":
        """Empty if it has too few alternatives."""
        enough = self.alternatives >= (alternatives or 0)
        return PromptLogprobs(self.values[:length] if enough else [], self.alternatives)

    def or_better(self, other: "PromptLogprobs") -> "PromptLogprobs":
        return max(self, other, key=lambda each: (len(each), each.alternatives))


def log_softmax(logits: Logits) -> Logits:
    shifted: Logits = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return np.maximum(shifted, _LOWEST, out=shifted)


def score(logprobs: Logits, token: int, alternatives: int, tokenizer: Tokenizer) -> TokenLogprob:
    likeliest = largest(logprobs, min(alternatives, len(logprobs))).tolist()
    return TokenLogprob(
        tokenizer.token_bytes(token),
        float(logprobs[token]),
        tuple((tokenizer.token_bytes(other), float(logprobs[other])) for other in likeliest),
    )

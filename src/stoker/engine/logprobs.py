"""The model's own log-probabilities, before any penalty, mask or temperature."""

import numpy as np

from stoker.core.backend import Logits
from stoker.core.events import TokenLogprob
from stoker.core.tokenizer import Tokenizer
from stoker.engine.sampler import largest

_LOWEST = -9999.0
"""What OpenAI reports for an impossible token. JSON has no infinity."""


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

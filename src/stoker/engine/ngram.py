"""N-gram drafts (prompt lookup): the text is expected to go on as it did after an earlier match."""

from stoker.core.backend import MAX_DRAFT_TOKENS
from stoker.engine.acceptance import AcceptanceRates
from stoker.engine.tokens import TOKEN_BYTES, Tokens

NGRAM_PRIORS = (0.2, 0.3, 0.45, 0.6, 0.75, 0.85)
_LEVELS = (0, 0, 0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 5)
"""The level of confidence for each length of match."""
_MATCH_LENGTHS = (2, 3, 4, 6, 8, 12)


def propose_ngram(tokens: Tokens, rates: AcceptanceRates) -> list[tuple[int, float]]:
    """Each draft token, with its chance if those before it are right."""
    matched, end = _latest_match(tokens)
    return [
        (token, rates.propose(token, _LEVELS[min(length, len(_LEVELS) - 1)]))
        for length, token in enumerate(tokens[end : end + MAX_DRAFT_TOKENS], matched)
    ]


def _latest_match(tokens: Tokens) -> tuple[int, int]:
    """The length of the longest suffix that occurred before, and where that occurrence ends."""
    text = tokens.tobytes()
    best = 0, len(tokens)
    for length in _MATCH_LENGTHS:
        suffix = text[-length * TOKEN_BYTES :]
        at = text.rfind(suffix, 0, len(text) - TOKEN_BYTES)
        while at > 0 and at % TOKEN_BYTES:
            at = text.rfind(suffix, 0, at + len(suffix) - 1)
        if at < 0:
            break
        best = length, at // TOKEN_BYTES + length
    return best

"""Guesses what comes next by finding the end of the text earlier in the text."""

from collections.abc import Iterator

from stoker.engine.tokens import TOKEN_BYTES, Tokens, pack

LONGEST_DRAFT = 15
_MATCH_LENGTHS = (12, 8, 6, 4, 3, 2)
_STRENGTHS = (0, 0, 0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 5)
"""For each length of match, the class in which its guesses are counted."""
_PRIOR_CHANCES = (0.2, 0.3, 0.45, 0.6, 0.75, 0.85)
_PRIOR_WEIGHT = 4.0
_MEMORY = 0.97


class Drafter:
    """Learns, for one sequence, how often a match of each length goes on.

    It learns from every guess, also those too costly to try, so drafting resumes when it would pay.
    """

    def __init__(self) -> None:
        self._hits = [chance * _PRIOR_WEIGHT for chance in _PRIOR_CHANCES]
        self._tries = [_PRIOR_WEIGHT] * len(_PRIOR_CHANCES)
        self._guess = pack(())
        self._matched = 0

    def guess(self, tokens: Tokens) -> Iterator[tuple[int, float]]:
        """Each guessed token, with the chance that the guess is right up to and including it."""
        self._matched, end = _latest_match(tokens)
        self._guess = tokens[end : end + LONGEST_DRAFT]
        return self._with_chances()

    def learn(self, actual: Tokens) -> None:
        """Takes the tokens that came after the last `guess`."""
        for offset, (guessed, token) in enumerate(zip(self._guess, actual, strict=False)):
            strength = self._strength(offset)
            self._hits[strength] = self._hits[strength] * _MEMORY + (guessed == token)
            self._tries[strength] = self._tries[strength] * _MEMORY + 1
            if guessed != token:
                break
        self._guess = pack(())

    def _with_chances(self) -> Iterator[tuple[int, float]]:
        chance = 1.0
        for offset, token in enumerate(self._guess):
            strength = self._strength(offset)
            chance *= self._hits[strength] / self._tries[strength]
            yield token, chance

    def _strength(self, offset: int) -> int:
        return _STRENGTHS[min(self._matched + offset, len(_STRENGTHS) - 1)]


def _latest_match(tokens: Tokens) -> tuple[int, int]:
    """The length of the longest suffix that occurred before, and where that occurrence ends."""
    text = tokens.tobytes()
    best = 0, len(tokens)
    for length in reversed(_MATCH_LENGTHS):
        suffix = text[-length * TOKEN_BYTES :]
        at = text.rfind(suffix, 0, len(text) - TOKEN_BYTES)
        while at > 0 and at % TOKEN_BYTES:
            at = text.rfind(suffix, 0, at + len(suffix) - 1)
        if at < 0:
            break
        best = length, at // TOKEN_BYTES + length
    return best

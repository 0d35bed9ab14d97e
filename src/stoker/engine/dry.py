"""DRY ("don't repeat yourself") penalises a token by the length of the repeat it would extend."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from stoker.core.backend import Logits
from stoker.core.sampling import Sampling

_BREAKER_BYTES = 40
"""As in llama.cpp, only so much of a sequence breaker counts."""
_LARGEST_PENALTY = 1e30
"""Finite, since a grammar may allow no other token."""


class Dry:
    """Keeps the length of every repeat up to date, so a long one costs no more than a short one."""

    def __init__(
        self, sampling: Sampling, prompt: Sequence[int], token_bytes: Callable[[int], bytes]
    ) -> None:
        self._sampling = sampling
        self._window = sampling.dry_penalty_last_n if sampling.dry_penalty_last_n > 0 else None
        newest_first = prompt[::-1][: self._window]
        self._breakers = _Breakers(sampling.dry_sequence_breakers, token_bytes)
        self._breakers.read(newest_first[::-1])
        self._recent = np.array(newest_first, np.int32)
        """The window's tokens, newest first."""
        self._matches = np.array(_z_array(newest_first), np.int32)
        """For each distance, how many of the newest tokens equal those that far before them."""

    def record(self, token: int) -> None:
        self._breakers.read([token])
        self._recent = np.insert(self._recent, 0, token)[: self._window]
        matches = np.append(self._matches, np.int32(0))[: self._window]
        self._matches = (matches + 1) * (self._recent == token)

    def penalise(self, logits: Logits) -> None:
        sampling = self._sampling
        if self._breakers.tokens_since < sampling.dry_allowed_length:
            return
        tokens, lengths = self._repeats(len(logits))
        excess = np.minimum(lengths, self._breakers.tokens_since) - sampling.dry_allowed_length
        with np.errstate(over="ignore"):
            penalties = sampling.dry_multiplier * np.float64(sampling.dry_base) ** excess
        logits[tokens] -= np.minimum(penalties, _LARGEST_PENALTY)

    def _repeats(self, vocabulary: int) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
        """The tokens that would extend a repeat of the allowed length, and each one's longest."""
        allowed = self._sampling.dry_allowed_length
        # A match ends where the window does.
        lengths = np.minimum(self._matches, np.arange(len(self._recent), 0, -1, dtype=np.int32))[1:]
        repeats = lengths >= allowed
        longest = np.full(vocabulary, -1, np.int32)
        np.maximum.at(longest, self._recent[:-1][repeats], lengths[repeats])
        found = np.flatnonzero(longest >= 0).tolist()
        tokens = np.array([each for each in found if not self._breakers.are_in(each)], np.intp)
        return tokens, longest[tokens]


class _Breakers:
    """Texts that no repeat reaches across, however they are split into tokens."""

    def __init__(self, texts: Sequence[str], token_bytes: Callable[[int], bytes]) -> None:
        self._texts = {text.encode()[:_BREAKER_BYTES] for text in texts if text}
        self._token_bytes = cache(token_bytes)
        self._tail = b""
        self.are_in = cache(lambda token: any(map(token_bytes(token).__contains__, self._texts)))
        self.tokens_since = 0
        """How many have followed the token in which the last breaker ended."""

    def read(self, tokens: Sequence[int]) -> None:
        pieces = list(map(self._token_bytes, tokens))
        text = self._tail + b"".join(pieces)
        ends = (at + len(each) for each in self._texts if (at := text.rfind(each)) >= 0)
        if (end := max(ends, default=0) - len(self._tail)) > 0:
            last = np.searchsorted(np.cumsum(list(map(len, pieces))), end)
            self.tokens_since = len(tokens) - 1 - int(last)
        else:
            self.tokens_since += len(tokens)
        self._tail = text[-_BREAKER_BYTES:]


def _z_array(tokens: Sequence[int]) -> list[int]:
    """How far the tokens from each position on equal those from the first, in linear time."""
    size = len(tokens)
    lengths = [0] * size
    left = right = 0
    for start in range(1, size):
        if start < right and lengths[start - left] < right - start:
            lengths[start] = lengths[start - left]
            continue
        left, right = start, max(start, right)
        while right < size and tokens[right] == tokens[right - start]:
            right += 1
        lengths[start] = right - start
    return lengths

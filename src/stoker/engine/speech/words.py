"""When each word is said, from where some heads of cross-attention look as it is written."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_UNSPACED = ("zh", "yue", "ja", "th", "lo", "my")
"""In these, each token that completes a character counts as a word."""
_MEDIAN_TICKS = 7


def token_starts(scores: NDArray[np.float32]) -> list[int]:
    """`scores` are `[head][token][tick]`. Returns the tick at which each token begins."""
    return _best_path(np.sum([_emphasis(head) for head in scores], 0, np.float64))


def words_of(pieces: Sequence[bytes], language: str) -> Iterator[tuple[str, int, int]]:
    """Each word of these tokens, without its punctuation, with its first token and the next one."""
    word, first, last, start = "", 0, 0, 0
    for end in range(1, len(pieces) + 1):
        if end < len(pieces) and pieces[end] and 0x80 <= pieces[end][0] < 0xC0:
            continue  # In the middle of a character.
        text = b"".join(pieces[start:end]).decode(errors="replace")
        if text[:1].isspace() or language in _UNSPACED:
            if last > first:
                yield _bare(word), first, last
            word, first = "", start
        word += text
        last, start = end if any(map(str.isalnum, text)) else last, end
    if last > first:
        yield _bare(word), first, last


def _bare(word: str) -> str:
    return word.strip().strip("\"'“”«»¿¡()[].,!?:;。、\uff0c\uff01\uff1f")


def _emphasis(scores: NDArray[np.float32]) -> NDArray[np.float32]:
    """How much more each token attends to a tick than the other tokens do."""
    weights = np.exp(scores - scores.max(1, keepdims=True))
    weights /= weights.sum(1, keepdims=True)
    weights = (weights - weights.mean(0)) / np.maximum(weights.std(0), 1e-12)
    reach = _MEDIAN_TICKS // 2
    around = sliding_window_view(
        np.pad(weights, ((0, 0), (reach, reach)), "edge"), _MEDIAN_TICKS, 1
    )
    return np.sort(around)[..., reach]


def _best_path(gains: NDArray[np.float64]) -> list[int]:
    """Dynamic time warping: the tokens take up the ticks in order, for the greatest total gain."""
    ticks = np.arange(gains.shape[1])
    best = np.cumsum(gains[0])
    entries = []
    for row in gains[1:]:
        # A token begins at the tick where the one before it ends, or at the next.
        arrivals = np.maximum(best, np.append(-np.inf, best[:-1]))
        totals = np.cumsum(row)
        worth = arrivals - totals + row
        peaks = np.maximum.accumulate(worth)
        entries.append((np.maximum.accumulate(np.where(worth == peaks, ticks, 0)), arrivals > best))
        best = peaks + totals
    starts, end = [], len(ticks) - 1
    for entry, after_gap in reversed(entries):
        starts.append(start := int(entry[end]))
        end = start - int(after_gap[start])
    return [0, *reversed(starts)]

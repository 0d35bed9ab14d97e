"""Whisper writes each segment's text between two timestamps. This enforces that, and reads it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoker.core.backend import Logits
from stoker.core.speech import SpeechTokens

_LATEST_FIRST_TICK = 50
_LEAST_PROGRESS_TICKS = 50


class Span(NamedTuple):
    """A segment: which tokens of its window it has, and its times in ticks."""

    tokens: slice
    start: int
    end: int


def constrain(logits: Logits, written: Sequence[int], tokens: SpeechTokens) -> None:
    """Masks whatever may not follow `written`."""
    first = tokens.first_timestamp
    logits[tokens.end + 1 : first] = logits[list(tokens.suppressed)] = -np.inf
    if not written:
        logits[:first] = logits[first + _LATEST_FIRST_TICK + 1 :] = -np.inf
        return
    latest = next(token for token in reversed(written) if token >= first)
    if written[-1] < first:  # In a segment, which must not be over as soon as it begins.
        logits[first : latest + 1] = -np.inf
    elif len(written) > 1 and written[-2] < first:  # One has closed.
        logits[: tokens.end] = logits[first:latest] = -np.inf
    else:  # One has opened.
        logits[first:] = -np.inf
    # No one timestamp may be likelier than the next word, when all of them together are.
    if np.logaddexp.reduce(logits[first:]) > logits[:first].max():
        logits[:first] = -np.inf


def split(
    written: Sequence[int], first_timestamp: int, ticks: int, *, ended: bool
) -> tuple[list[Span], int | None]:
    """The segments of a window of `ticks`, and the tick from which the rest must be heard again.

    A segment that is left open runs past the window. Unless the model `ended`, its room ran out.
    """
    marks = [at for at, token in enumerate(written) if token >= first_timestamp]
    times = [min(written[at] - first_timestamp, ticks) for at in marks]
    spans = [
        Span(slice(marks[at], marks[at + 1] + 1), times[at], times[at + 1])
        for at in range(0, len(marks) - 1, 2)
    ]
    is_open = len(marks) % 2
    if (is_open or not ended) and spans and _LEAST_PROGRESS_TICKS <= spans[-1].end < ticks:
        return spans, spans[-1].end
    if is_open:
        spans.append(Span(slice(marks[-1], None), times[-1], ticks))
    return spans, None

"""Finds stretches in which nobody can be speaking, since Whisper invents words for them.

It errs towards sound. All that it rules out is too quiet to hear, or as steady as a hiss or a hum.
"""

import numpy as np
from numpy.typing import NDArray

from stoker.core.speech import SAMPLE_RATE, Samples

_BEAT = SAMPLE_RATE // 10
_SECOND = SAMPLE_RATE // _BEAT
_LEAD_IN = 2
"""Beats that are kept before the first sound."""
_QUIETEST = 2**15 * 10 ** (-65 / 20)
_VOICE_BINS, _BANDS = slice(20, 420), 8
"""From 200 to 4,200 Hz."""
_LEAST_RISE = 10 ** (7 / 10)
"""Of a band's power over its floor. By chance, noise rises 4 or 5 dB."""


def leading_silence(samples: Samples) -> int:
    """The samples to skip: all, or those before a sound that comes after the first second.

    Whisper's first timestamp must fall within that second.
    """
    beats = samples[: len(samples) - len(samples) % _BEAT].reshape(-1, _BEAT).astype(np.float32)
    sounding = beats.std(1) > _QUIETEST
    if len(beats) >= _SECOND:  # Anything shorter may be one steady syllable.
        sounding &= _rises(beats)
    if not sounding.any():
        return len(samples)
    first = int(sounding.argmax())
    return (first - _LEAD_IN) * _BEAT if first > _SECOND else 0


def _rises(beats: NDArray[np.float32]) -> NDArray[np.bool_]:
    spectra = np.fft.rfft(beats * np.hanning(_BEAT).astype(np.float32))[:, _VOICE_BINS]
    bands = np.square(np.abs(spectra)).reshape(len(beats), _BANDS, -1).sum(2)
    return np.asarray((bands > _LEAST_RISE * np.quantile(bands, 0.1, axis=0)).any(1))

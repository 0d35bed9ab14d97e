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
_SPEECH_RANGE = 10 ** (20 / 20)
"""In a faint recording, only the loudest syllables pass `_QUIETEST`."""
_VOICE_BINS, _BANDS = slice(20, 420), 8
"""From 200 to 4,200 Hz."""
_LEAST_RISE = 10 ** (7 / 10)
"""Of a band's power over its floor. By chance, noise rises 4 or 5 dB."""


def leading_silence(samples: Samples) -> int:
    """The samples to skip: all, or those before a sound that comes after the first second.

    Whisper's first timestamp must fall within that second.
    """
    if not (sounding := _sounding(samples)).any():
        return len(samples)
    first = int(sounding.argmax())
    return (first - _LEAD_IN) * _BEAT if first > _SECOND else 0


def sounds_after(samples: Samples, end: int) -> bool:
    """Whether there is a word's worth of sound, well after that sample."""
    return bool(_sounding(samples)[end // _BEAT + _SECOND // 2 :].sum() >= _SECOND // 2)


def _sounding(samples: Samples) -> NDArray[np.bool_]:
    beats = samples[: len(samples) - len(samples) % _BEAT].reshape(-1, _BEAT).astype(np.float32)
    levels = beats.std(1)
    if (loudest := levels.max(initial=0)) <= _QUIETEST:
        return np.zeros(len(beats), np.bool_)
    audible: NDArray[np.bool_] = levels > min(_QUIETEST, loudest / _SPEECH_RANGE)
    # Less than a second may be one steady syllable.
    return audible & _rises(beats) if len(beats) >= _SECOND else audible


def _rises(beats: NDArray[np.float32]) -> NDArray[np.bool_]:
    spectra = np.fft.rfft(beats * np.hanning(_BEAT).astype(np.float32))[:, _VOICE_BINS]
    bands = np.square(np.abs(spectra)).reshape(len(beats), _BANDS, -1).sum(2)
    return np.asarray((bands > _LEAST_RISE * np.quantile(bands, 0.1, axis=0)).any(1))

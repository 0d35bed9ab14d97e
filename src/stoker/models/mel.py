"""Whisper's log-mel spectrogram."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stoker.core.speech import SAMPLE_RATE, WINDOW_SAMPLES, Samples

_FRAME, _HOP = 400, 160
FRAMES = WINDOW_SAMPLES // _HOP
_DECADES = 8
"""All that is so much quieter than the loudest band is as silence."""
_HANN = np.hanning(_FRAME + 1)[:-1].astype(np.float32)


def log_mel(samples: Samples, bins: int) -> NDArray[np.float32]:
    """`[frame][bin]`, for a whole window. Silence follows the samples."""
    wave = np.zeros(WINDOW_SAMPLES, np.float32)
    wave[: len(samples)] = samples / np.float32(2**15)
    frames = sliding_window_view(np.pad(wave, _FRAME // 2, "reflect"), _FRAME)[::_HOP][:FRAMES]
    power = np.square(np.abs(np.fft.rfft(frames * _HANN)))
    levels = np.log10(np.maximum(power @ _filters(bins), 1e-10))
    scaled: NDArray[np.float32] = (np.maximum(levels, levels.max() - _DECADES) + 4) / 4
    return scaled


@cache
def _filters(bins: int) -> NDArray[np.float32]:
    """Triangles of equal area, even on Slaney's scale: linear to 1 kHz, then logarithmic."""
    knee, growth = 15, np.log(6.4) / 27
    mels = np.linspace(0, knee + np.log(SAMPLE_RATE / 2 / 1000) / growth, bins + 2)
    corners = 1000 * np.where(mels < knee, mels / knee, np.exp(growth * (mels - knee)))
    hertz = np.fft.rfftfreq(_FRAME, 1 / SAMPLE_RATE)
    triangles = [
        np.interp(hertz, (low, peak, high), (0, 2 / (high - low), 0))
        for low, peak, high in sliding_window_view(corners, 3)
    ]
    return np.stack(triangles, axis=1, dtype=np.float32)

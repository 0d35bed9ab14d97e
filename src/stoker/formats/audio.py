"""An uploaded recording, decoded a little at a time by FFmpeg's libraries.

FFmpeg reads nothing but the upload. Its playlists and scripts name other files and URLs, so only
plain containers are allowed, with no protocol at all, and only audio is decoded.
"""

import ctypes
import threading
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, groupby
from typing import IO, Any

import av
import numpy as np
from av.audio.frame import AudioFrame
from av.audio.stream import AudioStream
from av.container import InputContainer
from numpy.typing import NDArray

from stoker.core.abandonment import stop_if_abandoned
from stoker.core.errors import InvalidRequestError
from stoker.core.speech import SAMPLE_RATE, WINDOW_SAMPLES, Samples

_CONTAINERS = "wav,w64,mp3,mov,ogg,matroska,flac,aac,aiff,caf,amr,mpeg"
"""FFmpeg's names: `mov` reads M4A and MP4 too, and `matroska` WebM."""
_LOWEST_RATE, _HIGHEST_RATE = 1000, 768_000
"""Beyond these, a few bytes could take gigabytes to resample."""
_LARGEST_ALLOCATION = 128 * 2**20
"""Enough for the index of an M4A file of 30 hours."""
_SHORTEST_GAP, _MOST_GAPS = 0.25, 3600
"""In seconds. Timestamps jitter by less than the first. A false one could claim years."""


class InvalidAudioError(InvalidRequestError):
    code = "invalid_audio"

    def __init__(self, problem: str) -> None:
        super().__init__(
            f"The file {problem}. Send a recording in WAV, MP3, M4A, Ogg, WebM or FLAC.",
            param="file",
        )


class Recording:
    """It holds one window. Its methods block, and may be called from any thread."""

    def __init__(self, file: IO[bytes]) -> None:
        """Raises unless some audio can be decoded."""
        self.left_out: set[str] = set()
        """So far, of `damaged_parts`, `other_tracks` and `gaps`."""
        self._lock = threading.Lock()
        self._origin: float | None = None
        """The time of the first packet of any track, in seconds."""
        self._pieces = self._decode(file)
        self._start = 0
        if (first := next(self._pieces, None)) is None:
            raise InvalidAudioError("holds no sound that can be decoded")
        self._held = first

    def window(self, start: int) -> Samples:
        """`start` lies within the last window, or at its end. Past the recording, it is empty."""
        with self._lock:
            pieces = [self._held[start - self._start :]]
            count = len(pieces[0])
            while count < WINDOW_SAMPLES and (piece := next(self._pieces, None)) is not None:
                pieces.append(piece)
                count += len(piece)
            self._held, self._start = np.concatenate(pieces), start
            return self._held[:WINDOW_SAMPLES]

    def close(self) -> None:
        with self._lock:
            self._pieces.close()

    def _decode(self, file: IO[bytes]) -> Generator[Samples]:
        with _open(file) as container:
            stream = container.streams.best("audio")
            if not isinstance(stream, AudioStream):
                raise InvalidAudioError("has no audio track")
            if len(container.streams.audio) > 1:
                self.left_out.add("other_tracks")
            filled = 0
            # Recordings that were joined end to end may differ in rate, format and layout.
            for (gaps, *_), group in groupby(
                self._after_gaps(self._frames(container, stream)),
                lambda each: (each[0], each[1].rate, each[1].format.name, each[1].layout.name),
            ):
                for at in range(filled, gaps, SAMPLE_RATE):
                    yield np.zeros(min(gaps - at, SAMPLE_RATE), np.int16)
                filled = gaps
                yield from _resampled(frame for _, frame in group)

    def _after_gaps(self, frames: Iterator[AudioFrame]) -> Iterator[tuple[int, AudioFrame]]:
        """Each with the samples of silence that all gaps before it take, so that subtitles keep
        time with a video whose sound starts late or pauses."""
        gaps = played = 0.0
        for frame in frames:
            if not _LOWEST_RATE <= frame.rate <= _HIGHEST_RATE:
                bounds = f"{_LOWEST_RATE:,} to {_HIGHEST_RATE:,}"
                raise InvalidAudioError(f"has {frame.rate:,} samples a second, not {bounds}")
            due = (self._origin or 0) + played
            if frame.time is not None and (gap := frame.time - due) > _SHORTEST_GAP:
                played += gap
                if gaps + gap <= _MOST_GAPS:
                    gaps += gap
                else:
                    self.left_out.add("gaps")
            played += frame.samples / frame.rate
            yield round(gaps * SAMPLE_RATE), frame

    def _frames(self, container: InputContainer, stream: AudioStream) -> Iterator[AudioFrame]:
        """As a player does, it skips a damaged packet, and ends where the container breaks off."""
        try:
            for packet in container.demux():
                stop_if_abandoned()
                if self._origin is None and packet.pts is not None and packet.time_base:
                    self._origin = float(packet.pts * packet.time_base)
                try:
                    yield from stream.decode(packet) if packet.stream is stream else ()
                except av.FFmpegError:
                    self.left_out.add("damaged_parts")
        except (av.FFmpegError, IndexError, OSError):
            self.left_out.add("damaged_parts")


def _open(file: IO[bytes]) -> InputContainer:
    _limit_allocations()
    allowed = {
        "format_whitelist": _CONTAINERS,
        "codec_whitelist": _audio_decoders(),
        "protocol_whitelist": "none",
    }
    try:
        return av.open(file, "r", container_options=allowed, metadata_errors="ignore")
    except (av.FFmpegError, OSError, ValueError):
        raise InvalidAudioError(_why_unreadable(file)) from None


def _why_unreadable(file: IO[bytes]) -> str:
    file.seek(0)
    if not (start := file.read(8)):
        return "is empty"
    if start[4:] == b"ftyp":
        return "has no index, which an MP4 or M4A file keeps at its end. It may be cut short"
    return "is not audio in a format that Stoker reads, or its start is damaged"


def _resampled(frames: Iterator[AudioFrame]) -> Iterator[Samples]:
    resampler = av.AudioResampler("flt", None, SAMPLE_RATE, frame_size=SAMPLE_RATE)
    try:
        for frame in chain(frames, [None]):
            for second in resampler.resample(frame):
                yield _mixed(second.to_ndarray().reshape(second.samples, -1).T)
    except av.FFmpegError:
        raise InvalidAudioError("has channels that cannot be mixed into one") from None


def _mixed(channels: NDArray[Any]) -> Samples:
    """FFmpeg's own mix would drop the fourth of six tracks, as a film's bass, and clip floats."""
    channels = np.nan_to_num(channels.astype(np.float64, order="C"), posinf=0, neginf=0)
    mix, powers = channels.mean(0), channels.var(1)
    # A lead that is wired the wrong way round makes two channels cancel.
    if mix.var() * len(channels) ** 2 < powers.max() / 4:
        mix = channels[powers.argmax()]
    scale = 2**15 / max(np.abs(mix).max(), 1)
    samples: Samples = np.minimum(np.rint(mix * scale), 2**15 - 1).astype(np.int16)
    return samples


@cache
def _limit_allocations() -> None:
    """FFmpeg takes a header at its word, so a few bytes could claim 2 GB. PyAV sets no limit."""
    with suppress(AttributeError, OSError):  # Windows does not look in a library's dependencies.
        ctypes.CDLL(av._core.__file__).av_max_alloc(ctypes.c_size_t(_LARGEST_ALLOCATION))


@cache
def _audio_decoders() -> str:
    names = []
    for name in av.codecs_available:
        with suppress(ValueError):  # It only encodes.
            if av.Codec(name, "r").type == "audio":
                names.append(name)
    return ",".join(names)

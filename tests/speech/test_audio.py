"""Decoding uploads."""

import io
import socket
import subprocess
import sys
import tracemalloc

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.core.speech import WINDOW_SAMPLES
from stoker.formats.audio import InvalidAudioError, Recording
from stoker.runtime.silence import leading_silence
from tests.support.speech import RATE, encoded, silence, speak, wav

TONE = (8000 * np.sin(np.arange(RATE) * 2 * np.pi * 440 / RATE)).astype(np.int16)
FORMATS = [
    ("wav", "pcm_u8", 8000, "mono"),
    ("wav", "pcm_f32le", 22_050, "7.1"),
    ("mp3", "libmp3lame", 44_100, "stereo"),
    ("ipod", "aac", 48_000, "mono"),
    ("ogg", "libopus", 48_000, "stereo"),
    ("webm", "libopus", 48_000, "mono"),
    ("flac", "flac", 96_000, "5.1"),
    ("adts", "aac", 32_000, "mono"),
    ("aiff", "pcm_s16be", 11_025, "mono"),
]


def decoded(data):
    recording, start, windows = Recording(io.BytesIO(data)), 0, []
    while len(window := recording.window(start)):
        windows.append(window)
        start += len(window)
    recording.close()
    return np.concatenate(windows)


def assert_is_the_tone(samples, seconds=1):
    assert len(samples) / RATE == pytest.approx(seconds, abs=0.15)
    assert np.abs(np.fft.rfft(samples[-RATE:], RATE)).argmax() == 440


@pytest.mark.parametrize("kind", FORMATS, ids=str)
def test_every_format_comes_out_at_one_rate(kind):
    assert_is_the_tone(decoded(encoded(TONE, *kind)))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (("webm", "libopus", 48_000), {}),
        (("mp4", "aac", 48_000), {"movflags": "frag_keyframe+empty_moov"}),
        (("wav", "pcm_s16le", 44_100), {}),
    ],
)
def test_a_recording_that_was_written_as_it_was_made_needs_no_duration(kind, options):
    assert_is_the_tone(decoded(encoded(TONE, *kind, live=True, **options)))


@pytest.mark.parametrize(
    ("gains", "loudness"),
    [
        ((1, -1), 1),
        ((1, -0.9), 1),
        ((1, 1), 1),
        ((0, 0, 0, 1, 0, 0), 1 / 6),
        ((0,) * 11 + (1,), 1 / 12),
    ],
)
def test_no_channel_is_lost_or_cancelled(gains, loudness):
    data = wav(np.outer(TONE, gains), channels=len(gains))
    np.testing.assert_allclose(decoded(data), TONE * loudness, atol=1)


@pytest.mark.parametrize("peak", [3, 8000])
def test_floats_beyond_full_scale_are_not_clipped(peak):
    floats = (TONE / 8000 * peak).astype(np.float32)
    data = encoded(TONE, "wav", "pcm_f32le", RATE)[: -floats.nbytes] + floats.tobytes()
    np.testing.assert_allclose(decoded(data), TONE / 8000 * 2**15, atol=2)


def test_recordings_that_were_joined_may_differ_in_rate():
    parts = (
        encoded(TONE, "mp3", "libmp3lame", 44_100, "stereo"),
        encoded(TONE, "mp3", "mp3", 22_050),
    )
    assert_is_the_tone(decoded(b"".join(parts)), seconds=2)


@pytest.mark.parametrize(
    "data", [b"", b"Hello\n" * 99, wav(silence(0)), wav(TONE, rate=1)], ids=len
)
def test_what_is_not_audio_is_refused(data):
    with pytest.raises(InvalidAudioError, match="Send a recording in WAV"):
        decoded(data)


def test_a_playlist_opens_no_file_and_no_connection(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp3").write_bytes(encoded(TONE, "mp3", "libmp3lame", 44_100))
    script = b"ffconcat version 1.0\nfile other.mp3\n"
    with av.open(io.BytesIO(script)) as unguarded:
        assert next(unguarded.decode(audio=0)).samples
    hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/other.mp3"
        for playlist in (
            script,
            *(hls.format(at).encode() for at in (url, tmp_path / "other.mp3")),
        ):
            with pytest.raises(InvalidAudioError, match="is not audio"):
                decoded(playlist)
        with pytest.raises(BlockingIOError):
            listener.accept()


@settings(max_examples=60)
@given(st.sampled_from(FORMATS), st.integers(0, 2**32), st.sampled_from([200, 10**6]))
def test_a_damaged_file_is_decoded_or_refused(kind, seed, reach):
    random, data = np.random.default_rng(seed), bytearray(encoded(TONE[:4000], *kind))
    for at in random.integers(0, min(reach, len(data)), 4):
        data[at] = random.integers(256)
    try:
        outcome = decoded(bytes(data[: random.integers(len(data) // 2, 2 * len(data))])).dtype
    except InvalidAudioError as error:
        outcome = error.status
    assert outcome in (400, np.int16)


def test_a_tag_that_claims_a_gigabyte_gets_none():
    data, size = encoded(TONE, "wav", "pcm_s16le", RATE), (2**30).to_bytes(4, "little")
    for tag, claim in ((b"LIST", (2**30 + 99).to_bytes(4, "little")), (b"ISFT", size)):
        at = data.index(tag) + 4
        data = data[:at] + claim + data[at + 4 :]
    script = """
import contextlib, io, sys
from stoker.formats.audio import InvalidAudioError, Recording
with contextlib.suppress(InvalidAudioError):
    Recording(io.BytesIO(sys.stdin.buffer.read()))
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script], input=data)) < 2**18  # KiB


def test_windows_start_anywhere_and_only_one_is_held():
    samples = np.random.default_rng(0).integers(-999, 999, 20 * WINDOW_SAMPLES, np.int16)
    recording = Recording(io.BytesIO(wav(samples)))
    tracemalloc.start()
    try:
        for start in range(0, len(samples), 400_001):
            assert np.array_equal(recording.window(start), samples[start:][:WINDOW_SAMPLES])
        assert tracemalloc.get_traced_memory()[1] < 5 * samples[:WINDOW_SAMPLES].nbytes
    finally:
        tracemalloc.stop()
        recording.close()


@pytest.mark.parametrize(("gain", "noise"), [(1, 0), (0.02, 0), (0.25, 1500)])
def test_speech_is_not_taken_for_silence_however_faint_or_noisy(gain, noise):
    samples = np.concatenate([silence(5), speak() * gain])
    samples = (samples + np.random.default_rng(0).normal(0, noise, len(samples))).astype(np.int16)
    assert 4.5 * RATE <= leading_silence(samples) <= 5 * RATE
    assert leading_silence(samples[int(4.5 * RATE) :]) == 0


def test_faint_speech_is_kept_from_its_start_if_any_of_it_is_audible():
    samples = np.concatenate([speak() * 0.002, speak() * 0.006]).astype(np.int16)
    assert leading_silence(samples) == 0


def video(container, starts, tracks=1):
    """Twenty seconds of pictures, and a second of the tone at each of these times."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        picture = output.add_stream("mpeg4", 1, width=16, height=16)
        sounds = [output.add_stream("aac", RATE, layout="mono") for _ in range(tracks)]
        for second in range(20):
            still = av.VideoFrame.from_ndarray(np.zeros((24, 16), np.uint8), "yuv420p")
            still.pts = second
            output.mux(picture.encode(still))
        for sound in sounds:
            frame = av.AudioFrame.from_ndarray(np.tile(TONE, len(starts))[None], "s16", "mono")
            frame.rate, frame.pts = RATE, 0
            for packet in [*sound.encode(frame), *sound.encode(None)]:
                second = min(max(packet.pts // RATE, 0), len(starts) - 1)
                packet.pts = packet.dts = packet.pts + (starts[second] - second) * RATE
                output.mux(packet)
    return file.getvalue()


def loud_seconds(samples):
    seconds = samples[: len(samples) // RATE * RATE].reshape(-1, RATE)
    return np.flatnonzero(seconds.std(1) > 4000).tolist()


@pytest.mark.parametrize("container", ["mp4", "matroska"])
@pytest.mark.parametrize("starts", [[0, 1], [10, 11], [0, 40]], ids=str)
def test_sound_keeps_time_with_its_video(container, starts):
    assert loud_seconds(decoded(video(container, starts))) == starts


@pytest.mark.parametrize(
    ("starts", "tracks", "left_out"),
    [([0, 1], 1, set()), ([0, 5000], 1, {"gaps"}), ([0, 1], 2, {"other_tracks"})],
)
def test_what_is_left_out_is_named(starts, tracks, left_out):
    recording = Recording(io.BytesIO(video("matroska", starts, tracks)))
    assert loud_seconds(recording.window(0)) == [0, 1]
    assert recording.left_out == left_out
    recording.close()


def test_an_empty_file_and_one_with_no_index_are_told_apart():
    whole = encoded(TONE, "ipod", "aac", 48_000)
    for data, words in ((b"", "is empty"), (whole[: len(whole) // 2], "no index.*cut short")):
        with pytest.raises(InvalidAudioError, match=words):
            decoded(data)

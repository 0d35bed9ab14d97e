"""Whisper's rules, on models that say what a test tells them to."""

import asyncio
import io
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.core.speech import (
    SAMPLE_RATE,
    WINDOW_SAMPLES,
    Passage,
    Segment,
    SpeechLimits,
    SpeechTokens,
    Transcript,
    Window,
)
from stoker.dialects.audio import AudioBody, write_transcript
from stoker.engine.speech.transcriber import Transcriber
from stoker.engine.speech.words import token_starts, words_of
from stoker.runtime.transcription import Transcription, open_recording
from tests.support.speech import wav

TOKENS = SpeechTokens(256, 257, 258, 259, 260, 261, 262, languages={}, suppressed=(7,))
VOCABULARY = TOKENS.first_timestamp + 1501


class Bytes:
    def token_bytes(self, token):
        return bytes([token])


class Model:
    """`logits` is given the number of the attempt, and how many tokens that has written."""

    limits = SpeechLimits(context=128, memory=0)

    def __init__(self, logits):
        self._logits, self._attempt, self._written = logits, -2, 0
        self.heard = []

    def listen(self, samples):
        self.heard.append(len(samples))
        yield

    def decode(self, tokens, position):
        assert position + len(tokens) <= self.limits.context
        self._attempt += not position
        self._written = self._written + 1 if position else 0
        return self._logits(self._attempt, self._written).astype(np.float32)

    def alignment(self, count):
        return np.random.default_rng(count).normal(size=(2, count, 1500)).astype(np.float32)


def saying(*attempts):
    """Each attempt is of texts, and of times in seconds. The last is repeated."""

    def logits(attempt, written):
        parts = attempts[min(max(attempt, 0), len(attempts) - 1)]
        stamp = TOKENS.first_timestamp
        parts = (each.encode() if isinstance(each, str) else each for each in parts)
        lists = ([stamp + each * 50] if isinstance(each, int) else each for each in parts)
        return 50 * (np.arange(VOCABULARY) == [*itertools.chain(*lists), TOKENS.end][written])

    return Model(logits)


def window(samples=WINDOW_SAMPLES, history=(), owner="", offset=0):
    return Window(np.zeros(samples, np.int16), offset, history, (), False, 0, None, True, owner)


def finish(transcriber):
    results = {}
    while not transcriber.idle:
        results |= transcriber.step()
    return results


def hear(model, wanted):
    transcriber = Transcriber(model, Bytes(), TOKENS)
    transcriber.submit(0, wanted)
    return finish(transcriber)[0]


@pytest.mark.parametrize(
    ("said", "segments", "consumed"),
    [
        ((0, "a", 5, 6, "b", 9), [("a", 0, 5), ("b", 6, 9)], 30),
        ((0, "a", 5, 6, "cut of"), [("a", 0, 5)], 5),
        ((0, "a", 25, 25), [("a", 0, 25)], 25),
        ((1, "never closed"), [("never closed", 1, 30)], 30),
        ((0, " ", 5), [], 30),
    ],
)
def test_an_open_segment_is_left_to_the_next_window(said, segments, consumed):
    passage = hear(saying(said), window())
    assert [(each.text, each.start, each.end) for each in passage.segments] == segments
    assert passage.consumed == consumed * SAMPLE_RATE


def test_a_character_that_a_timestamp_splits_stays_whole():
    passage = hear(saying((0, b"a\xe4\xbd", 5, 5, b"\xa0b", 9, 9, b"c\xe4", 12)), window())
    assert [each.text for each in passage.segments] == ["a", "你b", "c"]


def test_text_that_repeats_itself_is_tried_again_hotter():
    passage = hear(saying((0, "la " * 18, 9), (0, "A song.", 9)), window())
    assert ([each.text for each in passage.segments], passage.temperature) == (["A song."], 0.2)


@given(st.integers(0, 2**32), st.integers(1, WINDOW_SAMPLES), st.sampled_from([0, 200]))
def test_whatever_a_model_says_the_times_are_in_order_and_the_recording_moves_on(seed, size, past):
    random = np.random.default_rng(seed)
    bias = np.where(np.arange(VOCABULARY) <= TOKENS.end, random.uniform(0, 60), 0)
    model = Model(lambda *_: random.normal(0, 30, VOCABULARY) + bias)
    passage = hear(model, window(size, (65,) * past, offset=SAMPLE_RATE))
    assert min(size, SAMPLE_RATE) <= passage.consumed <= size
    times = [1]
    for each in passage.segments:
        times += each.start, *(at for word in each.words for at in (word.start, word.end)), each.end
        assert not {7, *range(TOKENS.end, TOKENS.first_timestamp)} & set(each.tokens)
    times.append((SAMPLE_RATE + passage.consumed) / SAMPLE_RATE)
    assert times == sorted(times)


def test_the_end_of_a_window_with_no_text_is_heard_again():
    model, transcription = saying((0, " ", 5)), Transcription("", (), 0)
    beeps = np.random.default_rng(0).normal(0, 999, (80, 8000)) * ([[1], [0]] * 40)

    async def transcribe(wanted):
        return hear(model, wanted)

    async def run():
        async with (
            open_recording(io.BytesIO(wav(*beeps))) as recording,
            transcription.running(recording, window(), transcribe),
        ):
            while not transcription.ended:
                await transcription.receive()

    asyncio.run(run())
    assert model.heard == [30 * SAMPLE_RATE, 15 * SAMPLE_RATE]
    assert transcription.transcript.seconds == 40


def test_owners_take_turns_and_a_cancelled_window_stops_at_once():
    model = saying((0, "a", 5))
    transcriber = Transcriber(model, Bytes(), TOKENS)
    for number, owner in enumerate("aaab"):
        transcriber.submit(number, window(1000 + number, owner=owner))
    assert transcriber.step() == {}
    transcriber.cancel(0)
    assert list(finish(transcriber)) == [3, 1, 2]
    assert model.heard == [1000, 1003, 1001, 1002]


@given(st.lists(st.integers(5, 40), min_size=2, max_size=12))
def test_each_token_begins_where_attention_moves_to_it(lengths):
    scores = 9 * np.repeat(np.eye(len(lengths), dtype=np.float32), lengths, axis=1)
    assert token_starts(scores[None]) == [0, *np.cumsum(lengths[:-1])]


def test_words_keep_whole_characters_and_lose_their_punctuation():
    pieces = [b' "', b"Don", b"'t", b",", b" caf", b"\xc3", b"\xa9", b" -"]
    assert list(words_of(pieces, "en")) == [("Don't", 0, 3), ("café", 4, 7)]
    pieces = [b"\xe4\xbd", b"\xa0", "好".encode(), "。".encode()]
    assert list(words_of(pieces, "zh")) == [("你", 0, 2), ("好", 2, 3)]


def test_no_text_breaks_a_subtitle():
    segment = Segment(" a\n\n<b> --> c", 3599.9996, 3661.5, (), ())
    transcript = Transcript([Passage(0, 0, (segment,), "en", *[0] * 6)])
    srt, vtt = (
        write_transcript(
            AudioBody.from_form([("response_format", kind)]), transcript, translated=False
        )
        for kind in ("srt", "vtt")
    )
    assert srt[0] == b"1\n01:00:00,000 --> 01:01:01,500\na <b> - -> c\n\n"
    assert vtt[0] == b"WEBVTT\n\n01:00:00.000 --> 01:01:01.500\na &lt;b&gt; --&gt; c\n\n"

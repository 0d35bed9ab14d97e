"""One window, from its samples to its segments."""

import codecs
import time
import zlib
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from stoker.core.backend import Logits
from stoker.core.errors import NonFiniteLogitsError
from stoker.core.events import TokenLogprob
from stoker.core.sampling import Sampling
from stoker.core.speech import (
    SAMPLE_RATE,
    TICK_SAMPLES,
    Passage,
    Segment,
    SpeechModel,
    SpeechTokens,
    Window,
    Word,
)
from stoker.core.tokenizer import Tokenizer
from stoker.engine.logprobs import log_softmax
from stoker.engine.sampler import Sampler
from stoker.engine.speech.timestamps import Span, constrain, split
from stoker.engine.speech.words import token_starts, words_of

_TEMPERATURES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
_MOST_COMPRESSION = 2.4
_LEAST_LOGPROB = -1.0
_LIKELY_SILENCE = 0.6


@dataclass(frozen=True, slots=True)
class _Attempt:
    temperature: float
    tokens: list[int]
    logprobs: list[float]
    """If the model ended it, there is one more than there are tokens."""
    compression_ratio: float

    @property
    def mean_logprob(self) -> float:
        return sum(self.logprobs) / len(self.logprobs)

    @property
    def is_sure(self) -> bool:
        return self.mean_logprob >= _LEAST_LOGPROB

    @property
    def repeats_itself(self) -> bool:
        return self.compression_ratio > _MOST_COMPRESSION


class WindowDecoder:
    """Its generators yield after each piece of work, where it may be paused or dropped."""

    def __init__(
        self, model: SpeechModel, tokenizer: Tokenizer, tokens: SpeechTokens, window: Window
    ) -> None:
        self._model, self._tokenizer, self._tokens, self._window = model, tokenizer, tokens, window
        self._ticks = -(-len(window.samples) // TICK_SAMPLES)

    def run(self) -> Generator[None, None, Passage]:
        window, began = self._window, time.perf_counter()
        yield from self._model.listen(window.samples)
        listened = time.perf_counter()
        language, no_speech = self._first_impression()
        # Over noise, the model would echo its history, and be sure of it.
        history = () if no_speech > _LIKELY_SILENCE else window.history
        attempts: list[_Attempt] = []
        for temperature in (window.temperature,) if window.temperature else _TEMPERATURES:
            attempts.append(latest := (yield from self._attempt(history, language, temperature)))
            is_silent = no_speech > _LIKELY_SILENCE and not latest.is_sure
            if is_silent or (latest.is_sure and not latest.repeats_itself):
                break
        best = max(attempts, key=lambda each: (not each.repeats_itself, each.mean_logprob))
        segments, resume = ((), None) if is_silent else self._segments(best, language)
        return Passage(
            offset=window.offset,
            consumed=len(window.samples) if resume is None else resume * TICK_SAMPLES,
            segments=segments,
            language=language,
            temperature=best.temperature,
            mean_logprob=best.mean_logprob,
            compression_ratio=best.compression_ratio,
            no_speech_probability=no_speech,
            encoder_seconds=listened - began,
            decoder_seconds=time.perf_counter() - listened,
        )

    def _first_impression(self) -> tuple[str, float]:
        """The language, and how likely it is that nobody speaks. No prompt sways them."""
        known = self._tokens.languages
        logprobs = log_softmax(self._decode([self._tokens.start], 0))
        choices = self._window.languages or known
        language = max(choices, key=lambda code: logprobs[known[code]]) if known else "en"
        return language, float(np.exp(logprobs[self._tokens.no_speech]))

    def _attempt(
        self, history: tuple[int, ...], language: str, temperature: float
    ) -> Generator[None, None, _Attempt]:
        tokens, window, half = self._tokens, self._window, self._model.limits.context // 2
        new = ([tokens.previous, *history[1 - half :]] if history else []) + self._task(language)
        # A request for a temperature of 0 always gets the same text, retries and all.
        seed = window.seed if window.temperature else window.seed or 0
        sampler = Sampler(Sampling(temperature, seed=seed), window.offset, (), self._tokenizer)
        written: list[int] = []
        logprobs, position = [], 0
        while len(written) < half and position + len(new) <= self._model.limits.context:
            yield
            logits = self._decode(new, position)
            constrain(logits, written, tokens)
            logits = log_softmax(logits)
            token = sampler.sample(logits.copy())
            logprobs.append(float(logits[token]))
            if token == tokens.end:
                break
            written.append(token)
            position, new = position + len(new), [token]
        text = b"".join(self._pieces(written)).strip()
        return _Attempt(temperature, written, logprobs, len(text) / len(zlib.compress(text)))

    def _task(self, language: str) -> list[int]:
        tokens = self._tokens
        if not tokens.languages:
            return [tokens.start]
        task = tokens.translate if self._window.translate else tokens.transcribe
        return [tokens.start, tokens.languages[language], task]

    def _decode(self, tokens: list[int], position: int) -> Logits:
        logits = self._model.decode(tokens, position)
        if not np.isfinite(logits.max()):
            raise NonFiniteLogitsError(
                "The model computed NaN or infinity. Its weights hold such a value."
            )
        return logits

    def _segments(self, attempt: _Attempt, language: str) -> tuple[tuple[Segment, ...], int | None]:
        ended = len(attempt.logprobs) > len(attempt.tokens)
        spans, resume = split(
            attempt.tokens, self._tokens.first_timestamp, self._ticks, ended=ended
        )
        # A timestamp, or the end of the model's room, may fall within a character.
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        every = (self._segment(attempt, span, utf8) for span in spans)
        segments = [each for each in every if each.text.strip() and each.start < each.end]
        if self._window.word_times and segments:
            return tuple(self._with_words(segments, language)), resume
        return tuple(segments), resume

    def _segment(self, attempt: _Attempt, span: Span, utf8: codecs.IncrementalDecoder) -> Segment:
        tokens = attempt.tokens[span.tokens]
        logprobs = tuple(map(TokenLogprob, self._pieces(tokens), attempt.logprobs[span.tokens][1:]))
        text = utf8.decode(b"".join(each.token for each in logprobs))
        times = self._seconds(span.start), self._seconds(span.end)
        return Segment(text, *times, tuple(tokens), logprobs)

    def _with_words(self, segments: list[Segment], language: str) -> Iterator[Segment]:
        text = [token for each in segments for token in each.tokens if token < self._tokens.end]
        task = self._task(language)
        forced = [*task, self._tokens.no_timestamps, *text]
        self._model.decode(forced, 0)
        # Each token looks at the sound of the next, so the last one marks the end.
        starts = token_starts(self._model.alignment(len(forced))[:, len(task) :, : self._ticks])
        for segment in segments:
            pieces = [each.token for each in segment.logprobs]
            ticks, starts = islice(starts, len(pieces) + 1), starts[len(pieces) :]
            times = [min(max(self._seconds(tick), segment.start), segment.end) for tick in ticks]
            words = words_of(pieces, "en" if self._window.translate else language)
            yield replace(
                segment, words=tuple(Word(word, times[at], times[end]) for word, at, end in words)
            )

    def _pieces(self, tokens: list[int]) -> list[bytes]:
        return [self._tokenizer.token_bytes(token) for token in tokens if token < self._tokens.end]

    def _seconds(self, tick: int) -> float:
        window = self._window
        return (window.offset + min(tick * TICK_SAMPLES, len(window.samples))) / SAMPLE_RATE

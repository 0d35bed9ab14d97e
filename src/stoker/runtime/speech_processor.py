"""From a request for a transcript to its first window, less the samples."""

import re

import numpy as np

from stoker.core.errors import InvalidRequestError
from stoker.core.languages import LANGUAGE_NAMES
from stoker.core.models import ModelSource
from stoker.core.speech import TranscriptionRequest, Window
from stoker.formats.whisper_config import WhisperConfig
from stoker.tokenizer.speech import load_speech_tokenizer

_WITHIN_CONTROLS = re.compile(r"(?<=<)(?=\|)")
_MOST_PROMPT_CHARACTERS = 10_000
"""Far more than the model reads of a prompt, which is its end."""


class SpeechProcessor:
    def __init__(self, source: ModelSource) -> None:
        self._id, self._model = source.id, WhisperConfig.of_folder(source.path)
        self._tokenizer, self._tokens = load_speech_tokenizer(source.path)

    def process(self, request: TranscriptionRequest, owner: str) -> tuple[Window, tuple[str, ...]]:
        """With it comes what is ignored of the request."""
        if request.translate and not self._tokens.languages:
            raise InvalidRequestError(
                f"{self._id} knows only English, and cannot translate. Choose another model.",
                param="model",
            )
        if request.word_times and not self._model.times_words:
            raise InvalidRequestError(
                f"{self._id} cannot time words, as its generation_config.json has no "
                "`alignment_heads`, or those of a deeper model. Copy them from the model that it "
                "was fine-tuned from.",
                param="timestamp_granularities",
            )
        prompt, room = self._encode(request.prompt), self._model.max_target_positions // 2 - 1
        window = Window(
            samples=np.empty(0, np.int16),
            offset=0,
            history=tuple(prompt[-room:]),
            languages=self._languages(request),
            translate=request.translate,
            temperature=request.temperature,
            seed=request.seed,
            word_times=request.word_times,
            owner=owner,
        )
        return window, request.ignored + (("prompt.start",) if len(prompt) > room else ())

    def _languages(self, request: TranscriptionRequest) -> tuple[str, ...]:
        wanted = request.languages or filter(None, [self._model.language])
        known = tuple(code for code in wanted if code in (self._tokens.languages or ["en"]))
        if request.languages and not known:
            name = LANGUAGE_NAMES[request.languages[0]].title()
            but = "" if self._tokens.languages else ", only English"
            raise InvalidRequestError(
                f"{self._id} does not know {name}{but}. Choose another model.", param="language"
            )
        return known

    def _encode(self, prompt: str) -> list[int]:
        """Timestamps are no control tokens to the tokenizer, so each such spelling is split."""
        text = prompt.strip()[-_MOST_PROMPT_CHARACTERS:]
        parts = _WITHIN_CONTROLS.split(f" {text}") if text else []
        tokens = (token for part in parts for token in self._tokenizer.encode(part, controls=True))
        return [token for token in tokens if token < self._tokens.end]

"""Turns a job's guide into a constraint, through llguidance."""

import threading

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from stoker.core.backend import Logits
from stoker.core.errors import InvalidRequestError
from stoker.core.jobs import Job
from stoker.core.tokenizer import Tokenizer
from stoker.engine.constraint import Constraint


class Guidance:
    """Safe to use from several threads."""

    def __init__(self, tokenizer: Tokenizer, end_tokens: frozenset[int]) -> None:
        self._tokenizer = tokenizer
        self._end_tokens = sorted(end_tokens)
        self._building = threading.Lock()
        self._built: LLTokenizer | None = None

    def compile(self, job: Job) -> Constraint:
        assert job.guide is not None
        matcher = LLMatcher(self._vocabulary(), job.guide.grammar, log_level=0)
        if matcher.is_error():
            raise InvalidRequestError(matcher.get_error())
        return _Matcher(matcher)

    def _vocabulary(self) -> LLTokenizer:
        with self._building:
            if self._built is None:
                wrapper = TokenizerWrapper(_Vocabulary(self._tokenizer, self._end_tokens[0]))
                self._built = LLTokenizer(wrapper, eos_token=self._end_tokens)
            return self._built


class _Vocabulary:
    def __init__(self, tokenizer: Tokenizer, end_token: int) -> None:
        self._tokenizer = tokenizer
        self.eos_token_id = end_token
        self.bos_token_id = None
        self.special_token_ids = list(tokenizer.controls)
        self.tokens = [tokenizer.token_bytes(token) for token in range(tokenizer.size)]

    def __call__(self, text: bytes) -> list[int]:
        return self._tokenizer.encode(text.decode(), controls=False)


class _Matcher:
    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher

    def restrict(self, logits: Logits) -> None:
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        logits[np.unpackbits(mask, count=len(logits), bitorder="little") == 0] = -np.inf

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)

    def forced(self) -> list[int]:
        return self._matcher.compute_ff_tokens()

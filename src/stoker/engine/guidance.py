"""Turns a job's guide into a constraint, through llguidance."""

import threading
from functools import lru_cache

import numpy as np
from llguidance import LLMatcher, LLParserLimits

from stoker.core.backend import Logits
from stoker.core.errors import InvalidRequestError
from stoker.core.jobs import Job, ThinkingBudget
from stoker.core.tokenizer import Tokenizer
from stoker.engine.constraint import Constraint
from stoker.engine.vocabulary import CONTROL, Vocabulary

_GRAMMARS_KEPT = 8
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_BIASES = np.where(_BITS, 0, -np.inf).astype(np.float32)
"""For each byte of a mask, what to add to its eight logits."""


class Guidance:
    """Safe to use from several threads. It holds no memory until the first grammar comes."""

    def __init__(self, tokenizer: Tokenizer, end_tokens: frozenset[int]) -> None:
        self._tokenizer = tokenizer
        self._end_tokens = end_tokens
        self._building = threading.Lock()
        self._built: Vocabulary | None = None
        # An agent sends the same tools in every turn.
        self._unused_matcher = lru_cache(_GRAMMARS_KEPT)(self._compile)

    def compile(self, job: Job) -> Constraint:
        assert job.guide is not None
        vocabulary = self._vocabulary()
        matcher = self._unused_matcher(job.guide.grammar).deep_copy()
        if job.guide.budget:
            return _BudgetedGrammar(matcher, vocabulary, job.guide.budget)
        return _Grammar(matcher, vocabulary)

    def _compile(self, grammar: str) -> LLMatcher:
        limits = LLParserLimits(verbose_errors=False)
        matcher = LLMatcher(self._vocabulary().trie, grammar, log_level=0, limits=limits)
        matcher.compute_bitmask()  # The first can be slow, and here it holds up no other reply.
        return _sound(matcher)

    def _vocabulary(self) -> Vocabulary:
        with self._building:
            if self._built is None:
                self._built = Vocabulary(self._tokenizer, self._end_tokens)
            return self._built


class _Grammar:
    def __init__(self, matcher: LLMatcher, vocabulary: Vocabulary) -> None:
        self._matcher = matcher
        self._vocabulary = vocabulary

    def restrict(self, logits: Logits) -> None:
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        _sound(self._matcher)
        logits += _BIASES.take(mask, axis=0).ravel()[: len(logits)]

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
        _sound(self._matcher)

    def forced(self) -> list[int]:
        if _sound(self._matcher).is_stopped():
            return [self._vocabulary.end_token]
        return self._matcher.compute_ff_tokens()

    def likely(self) -> list[int]:
        """Such as the quote that opens a value, which some tokens join to what follows it."""
        text = self._matcher.compute_ff_bytes().partition(CONTROL)[0].decode(errors="ignore")
        return self._vocabulary.encode(text, controls=False) if text else []


class _BudgetedGrammar(_Grammar):
    def __init__(self, matcher: LLMatcher, vocabulary: Vocabulary, budget: ThinkingBudget) -> None:
        super().__init__(matcher, vocabulary)
        self._budget = budget.tokens
        self._opening = vocabulary.spell(vocabulary.encode(budget.opening, controls=True))
        self._closing = vocabulary.spell(vocabulary.encode(budget.closing, controls=True))
        self._ending = vocabulary.encode(budget.ending, controls=True)
        self._watched: list[int] | None = []
        """The reply, until it is known to be past its reasoning."""
        self._owed: list[int] = []
        self._watch()

    def restrict(self, logits: Logits) -> None:
        if self._owed:
            logits.fill(-np.inf)
            logits[self._owed[0]] = 0
        else:
            super().restrict(logits)

    def advance(self, token: int) -> None:
        super().advance(token)
        del self._owed[:1]
        if self._watched is not None:
            self._watched.append(token)
            self._watch()

    def forced(self) -> list[int]:
        if self._owed:
            return list(self._owed)
        # Any token may be the one that spends the budget, so they go one at a time.
        return super().forced()[: None if self._watched is None else 1]

    def _watch(self) -> None:
        if self._watched is None or len(self._watched) < self._budget:
            return
        reply = self._vocabulary.spell(self._watched).lstrip()
        if not reply.startswith(self._opening):
            if not self._opening.startswith(reply):
                self._watched = None
        elif self._closing in reply:
            self._watched = None
        # It cannot be closed in the middle of a character.
        elif self._matcher.validate_tokens(self._ending) == len(self._ending):
            self._watched, self._owed = None, list(self._ending)


def _sound(matcher: LLMatcher) -> LLMatcher:
    if matcher.is_error():
        reason = matcher.get_error().partition("\n")[0][:300]
        raise InvalidRequestError(
            f"The schema or grammar cannot be followed ({reason}). Make it simpler."
        )
    return matcher

"""Turns a request's grammar into a constraint, through llguidance."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
from llguidance import LLMatcher, LLParserLimits
from numpy.typing import NDArray

from stoker.core.backend import Logits
from stoker.core.engine import EngineRequest, ThinkingBudget
from stoker.core.errors import InvalidRequestError
from stoker.core.tokenizer import Tokenizer
from stoker.engine.constraint import Constraint
from stoker.engine.vocabulary import CONTROL, Vocabulary

FULL_FUEL = 1_000_000
"""llguidance counts the work of compiling in fuel. This much takes up to a second."""
_SECONDS_A_TOKEN = 0.025
_SECONDS_IN_RESERVE = 0.5
"""The processor time that following a grammar may take from the loop, which everyone shares."""
_SMALL_VOCABULARY = 50_000
"""A mask costs more for a larger one, and is allowed more in proportion."""
_LONGEST_GUESS = 1000
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_BIASES = np.where(_BITS, 0, -np.inf).astype(np.float32)
"""For each byte of a mask, what to add to its eight logits."""

_Result = TypeVar("_Result")


class GrammarCompiler:
    """Safe to use from several threads. It holds no memory until the first grammar comes."""

    def __init__(self, tokenizer: Tokenizer, end_tokens: frozenset[int]) -> None:
        self._tokenizer = tokenizer
        self._end_tokens = end_tokens
        self._building = threading.Lock()
        self._built: Vocabulary | None = None

    def compile(self, grammar: str, fuel: int = FULL_FUEL) -> "CompiledGrammar":
        """llguidance releases the GIL for this."""
        limits = LLParserLimits(
            initial_lexer_fuel=fuel,
            max_grammar_size=fuel // 2,
            # An object may offer thousands of keys at once, each in 18 characters of the grammar
            # or more. A grammar with more ways than that to go on is ambiguous.
            max_items_in_row=max(2000, len(grammar) // 18),
            verbose_errors=False,
        )
        vocabulary = self._vocabulary()
        matcher = LLMatcher(vocabulary.trie, grammar, log_level=0, limits=limits)
        matcher.compute_bitmask()  # The first can be slow, and here it holds up no other reply.
        # Fuel that ran out within the text that a grammar begins with shows only after that text.
        trial = _checked(matcher).deep_copy()
        trial.consume_tokens(trial.compute_ff_tokens())
        trial.compute_bitmask()
        _checked(trial)
        return CompiledGrammar(matcher, vocabulary)

    def _vocabulary(self) -> Vocabulary:
        with self._building:
            if self._built is None:
                self._built = Vocabulary(self._tokenizer, self._end_tokens)
            return self._built


class CompiledGrammar:
    """Any number of requests can follow it, all on one thread. They share its allowance of time."""

    def __init__(self, matcher: LLMatcher, vocabulary: Vocabulary) -> None:
        self.matcher = matcher
        self.vocabulary = vocabulary
        self.failed = False
        """Copies of a matcher share their lexer, so once one has failed it is not used again."""
        self._seconds = _SECONDS_IN_RESERVE
        self._per_token = _SECONDS_A_TOKEN * max(1, vocabulary.trie.vocab_size / _SMALL_VOCABULARY)

    def new_constraint(self, request: EngineRequest) -> Constraint:
        if request.grammar_spec and request.grammar_spec.budget:
            return _BudgetedGrammar(self, request, request.grammar_spec.budget)
        return _Grammar(self, request)

    def refill_budget(self) -> None:
        self._seconds = min(self._seconds + self._per_token, _SECONDS_IN_RESERVE)

    def run_timed(self, matcher: LLMatcher, work: Callable[[], _Result]) -> _Result:
        """llguidance's limits bound one call for one request. This bounds all of them together."""
        if self._seconds < 0:
            self.failed = True
            raise _too_hard("it takes too long for each token")
        started = time.thread_time()
        result = work()
        self._seconds -= time.thread_time() - started
        self.failed |= matcher.is_error()
        _checked(matcher)
        return result


class _Grammar:
    def __init__(self, compiled: CompiledGrammar, request: EngineRequest) -> None:
        self._compiled = compiled
        self._matcher = compiled.matcher.deep_copy()
        self._vocabulary = compiled.vocabulary
        self._end_tokens = np.array([*request.end_tokens], np.int64)
        triggers = request.grammar_spec.triggers if request.grammar_spec else ()
        encode = partial(self._vocabulary.encode, controls=True)
        self._triggers = [encode(each) for each in triggers]
        starts = {encode(each[: at + 1])[0] for each in triggers for at in range(len(each))}
        self._trigger_starts = np.array([*starts], np.int64)

    def apply_mask(self, logits: Logits) -> None:
        mask = np.frombuffer(self._run(self._matcher.compute_bitmask), np.uint8)
        biases = _BIASES.take(mask, axis=0).ravel()[: len(logits)]
        if not biases[self._vocabulary.end_token]:
            # The request's own end tokens are no part of the grammar.
            biases[self._end_tokens[self._end_tokens < len(biases)]] = 0
        if any(self._matcher.validate_tokens(each) == len(each) for each in self._triggers):
            _mask_without_favouring(logits, biases, self._trigger_starts)
        else:
            logits += biases

    def advance(self, token: int) -> None:
        self._run(lambda: self._matcher.consume_token(token))
        self._compiled.refill_budget()

    def forced(self) -> list[int]:
        if _checked(self._matcher).is_stopped():
            return [self._vocabulary.end_token]
        return self._run(self._matcher.compute_ff_tokens)

    def draft_tokens(self) -> list[int]:
        """Such as the quote that opens a value, which some tokens join to what follows it."""
        try:
            forced = self._run(self._matcher.compute_ff_bytes)
        except InvalidRequestError:
            return []  # A guess is made while a step is planned. The next mask fails the request.
        text = forced[:_LONGEST_GUESS].partition(CONTROL)[0].decode(errors="ignore")
        return self._vocabulary.encode(text, controls=False) if text else []

    def _run(self, work: Callable[[], _Result]) -> _Result:
        return self._compiled.run_timed(self._matcher, work)


class _BudgetedGrammar(_Grammar):
    def __init__(
        self, compiled: CompiledGrammar, request: EngineRequest, budget: ThinkingBudget
    ) -> None:
        super().__init__(compiled, request)
        vocabulary = compiled.vocabulary
        self._budget = budget.tokens
        self._opening = vocabulary.spell(vocabulary.encode(budget.opening, controls=True))
        self._closing = vocabulary.spell(vocabulary.encode(budget.closing, controls=True))
        self._ending = vocabulary.encode(budget.ending, controls=True)
        self._watched: list[int] | None = []
        """The reply, until it is known to be past its reasoning."""
        self._forced_ending: list[int] = []
        self._watch()

    def apply_mask(self, logits: Logits) -> None:
        if self._forced_ending:
            logits.fill(-np.inf)
            logits[self._forced_ending[0]] = 0
        else:
            super().apply_mask(logits)

    def advance(self, token: int) -> None:
        super().advance(token)
        del self._forced_ending[:1]
        if self._watched is not None:
            self._watched.append(token)
            self._watch()

    def forced(self) -> list[int]:
        if self._forced_ending:
            return list(self._forced_ending)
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
            self._watched, self._forced_ending = None, list(self._ending)


def _mask_without_favouring(logits: Logits, biases: Logits, tokens: NDArray[np.int64]) -> None:
    """`tokens` keep their probability, and the other allowed ones share what is masked."""
    kept = logits[tokens] + biases[tokens]
    logits[tokens] = -np.inf
    before = _log_sum_exp(logits)
    logits += biases
    after = _log_sum_exp(logits)
    logits[tokens] = kept + (after - before if after > -np.inf else 0)


def _log_sum_exp(logits: Logits) -> float:
    top = logits.max()
    return float(top + np.log(np.exp(logits - top).sum()) if top > -np.inf else top)


def _checked(matcher: LLMatcher) -> LLMatcher:
    if matcher.is_error():
        raise _too_hard(matcher.get_error().partition("\n")[0][:300])
    return matcher


def _too_hard(reason: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"The schema or grammar cannot be followed ({reason}). Make it simpler."
    )

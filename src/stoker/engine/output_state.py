"""One request's output as it grows: sampling, detokenising, and knowing when to stop."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from stoker.core.backend import Logits
from stoker.core.engine import EngineRequest, Piece
from stoker.core.errors import NonFiniteLogitsError, StokerError
from stoker.core.events import TokenLogprob
from stoker.core.tokenizer import Tokenizer
from stoker.engine.constraint import Constraint
from stoker.engine.detokenizer import Detokenizer
from stoker.engine.line_limits import LineWatcher
from stoker.engine.logprobs import PromptLogprobs, log_softmax, score
from stoker.engine.sampler import Sampler
from stoker.engine.tokens import pack


class OutputState:
    def __init__(
        self,
        request: EngineRequest,
        tokenizer: Tokenizer,
        constraint: Constraint | None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._request = request
        self._tokenizer = tokenizer
        self._constraint = constraint
        self._sampler = Sampler(request.sampling, request.choice, request.prompt, tokenizer)
        self._lines = LineWatcher(request.line_limits, clock) if request.line_limits else None
        self._detokenizer = Detokenizer(tokenizer, request.stop, self._lines)
        self._settled: list[Piece] = []
        self._unsettled: deque[Piece] = deque()
        """Tokens that the detokenizer has not released, kept with no text for their logprobs."""
        self.tokens = pack(request.prompt)
        """The prompt and the reply so far."""
        self.finish_reason: Literal["stop", "length"] | None = None
        self.failure: StokerError | None = None
        self.prompt_logprobs = PromptLogprobs([], request.logprobs or 0)
        if request.score_prompt:
            first = tokenizer.token_bytes(request.prompt[0])
            self.prompt_logprobs.values.append(TokenLogprob(first, None))

    @property
    def generated(self) -> int:
        return len(self.tokens) - len(self._request.prompt)

    @property
    def remaining(self) -> int:
        return self._request.max_tokens - self.generated

    @property
    def is_scoring(self) -> bool:
        """Whether it still lacks logprobs of its prompt."""
        return self._request.score_prompt and len(self.prompt_logprobs) < len(self._request.prompt)

    @property
    def stop_string(self) -> str | None:
        return self._detokenizer.stopped_by

    def scores_for(self, other: EngineRequest) -> bool:
        """Whether its prompt's logprobs will do for another request too."""
        enough = self.prompt_logprobs.alternatives >= (other.logprobs or 0)
        return self._request.score_prompt and enough

    def adopt(self, cached: PromptLogprobs) -> None:
        """Takes logprobs that another request computed for a prefix of this prompt."""
        if self.is_scoring:
            own = self.prompt_logprobs
            values = cached.values[len(own) : len(self._request.prompt)]
            if cached.alternatives > own.alternatives:
                values = [
                    replace(each, alternatives=each.alternatives[: own.alternatives])
                    for each in values
                ]
            own.values.extend(values)

    def score_prompt(self, logits: Logits) -> None:
        """Takes the logits that predict the first prompt token not yet scored."""
        if not self._is_usable(logits, position=len(self.prompt_logprobs)):
            return
        token = self.tokens[len(self.prompt_logprobs)]
        alternatives = self.prompt_logprobs.alternatives
        self.prompt_logprobs.values.append(
            score(log_softmax(logits), token, alternatives, self._tokenizer)
        )

    def extend(self, logits: Logits) -> None:
        """Samples one token from these logits, and adds any that the constraint then forces."""
        if not self._request.max_tokens:
            self._finish("length")
            return
        logits = logits[: self._tokenizer.size]
        if self._is_usable(logits, position=len(self.tokens)):
            try:
                self._extend(logits)
            except StokerError as error:
                self.fail(error)

    def fail(self, error: StokerError) -> None:
        self.failure = error
        self._finish("length")

    def draft_tokens(self) -> list[int]:
        return self._constraint.draft_tokens() if self._constraint else []

    def take_pieces(self) -> tuple[Piece, ...]:
        pieces, self._settled = self._settled, []
        return tuple(pieces)

    def _is_usable(self, logits: Logits, position: int) -> bool:
        """One NaN makes the largest value NaN. Minus infinity only rules a token out."""
        if not (self.failure or math.isfinite(logits.max())):
            self.fail(
                NonFiniteLogitsError(
                    f"The model computed NaN or infinity after token {position}. Its weights hold "
                    "such a value, or overflow. Convert or merge them again, in bfloat16 if it "
                    "was float16, or try another copy of the model."
                )
            )
        return not self.failure

    def _extend(self, logits: Logits) -> None:
        request = self._request
        logprobs = None if request.logprobs is None else log_softmax(logits)
        if self._constraint:
            self._constraint.apply_mask(logits)
        token = self._sampler.sample(logits)
        if logprobs is None:
            self._append(token, None)
            self._append_forced()
        else:  # A forced token would have no logits, and so no logprob.
            self._append(token, score(logprobs, token, request.logprobs or 0, self._tokenizer))

    def _append_forced(self) -> None:
        while self._constraint and not self.finish_reason and (forced := self._constraint.forced()):
            for token in forced:
                self._append(token, None)
                if self.finish_reason:
                    return

    def _append(self, token: int, logprob: TokenLogprob | None) -> None:
        self.tokens.append(token)
        self._unsettled.append(Piece(token, "", logprob=logprob))
        if token in self._request.end_tokens:
            self._finish("stop")
            return
        self._sampler.record(token)
        if self._constraint:
            self._constraint.advance(token)
        self._settle(self._detokenizer.push(token, logprob))
        if self.stop_string is not None:
            self._finish("stop")
        elif self.generated >= self._request.max_tokens or (self._lines and self._lines.reached):
            self._finish("length")

    def _finish(self, reason: Literal["stop", "length"]) -> None:
        self.finish_reason = reason
        self._settle(self._detokenizer.flush())
        if self._request.score_prompt:
            # lm-eval finds the prompt's end by counting back, so every token needs its logprob.
            self._settle(list(self._unsettled))

    def _settle(self, pieces: list[Piece]) -> None:
        self._settled += pieces
        for _ in pieces:
            self._unsettled.popleft()

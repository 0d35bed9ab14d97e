"""The reply of one job as it grows: choosing tokens, turning them to text, and knowing the end."""

import math
from typing import Literal

from stoker.core.backend import Logits
from stoker.core.engine import EngineRequest, Piece
from stoker.core.errors import NonFiniteLogitsError, StokerError
from stoker.core.events import TokenLogprob
from stoker.core.tokenizer import Tokenizer
from stoker.engine.constraint import Constraint
from stoker.engine.detokenizer import Detokenizer
from stoker.engine.logprobs import log_softmax, score
from stoker.engine.sampler import Sampler
from stoker.engine.tokens import pack


class Continuation:
    def __init__(
        self, job: EngineRequest, tokenizer: Tokenizer, constraint: Constraint | None
    ) -> None:
        self._job = job
        self._tokenizer = tokenizer
        self._constraint = constraint
        self._sampler = Sampler(job.sampling, job.choice, job.prompt)
        self._detokenizer = Detokenizer(tokenizer, job.stop)
        self._settled: list[Piece] = []
        self.tokens = pack(job.prompt)
        """The prompt and the reply so far."""
        self.reason: Literal["stop", "length"] | None = None
        self.failure: StokerError | None = None
        self.prompt_logprobs = [TokenLogprob(tokenizer.token_bytes(job.prompt[0]), None)]

    @property
    def generated(self) -> int:
        return len(self.tokens) - len(self._job.prompt)

    @property
    def stop_string(self) -> str | None:
        return self._detokenizer.stopped_by

    def score_prompt(self, logits: Logits) -> None:
        """Takes the row that predicts the first prompt token not yet scored."""
        if not self._is_usable(logits, position=len(self.prompt_logprobs)):
            return
        token = self.tokens[len(self.prompt_logprobs)]
        alternatives = self._job.logprobs or 0
        self.prompt_logprobs.append(
            score(log_softmax(logits), token, alternatives, self._tokenizer)
        )

    def extend(self, logits: Logits) -> None:
        """Samples one token from this row, and adds any that the constraint then forces."""
        if not self._job.max_tokens:
            self._finish("length")
            return
        logits = logits[: self._tokenizer.size]
        if self._is_usable(logits, position=len(self.tokens)):
            try:
                self._extend(logits)
            except StokerError as error:
                self._fail(error)

    def likely(self) -> list[int]:
        return self._constraint.likely() if self._constraint else []

    def take_pieces(self) -> tuple[Piece, ...]:
        pieces, self._settled = self._settled, []
        return tuple(pieces)

    def _is_usable(self, logits: Logits, position: int) -> bool:
        """One NaN makes the largest value NaN. Minus infinity only rules a token out."""
        if not (self.failure or math.isfinite(logits.max())):
            self._fail(
                NonFiniteLogitsError(
                    f"The model computed NaN or infinity after token {position}. Its weights hold "
                    "such a value, or overflow. Convert or merge them again, in bfloat16 if it "
                    "was float16, or try another copy of the model."
                )
            )
        return not self.failure

    def _fail(self, error: StokerError) -> None:
        self.failure = error
        self._finish("length")

    def _extend(self, logits: Logits) -> None:
        job = self._job
        logprobs = None if job.logprobs is None else log_softmax(logits)
        if self._constraint:
            self._constraint.restrict(logits)
        token = self._sampler.sample(logits)
        if logprobs is None:
            self._append(token, None)
            self._append_forced()
        else:  # A forced token would have no row, and so no logprob.
            self._append(token, score(logprobs, token, job.logprobs or 0, self._tokenizer))

    def _append_forced(self) -> None:
        while self._constraint and not self.reason and (forced := self._constraint.forced()):
            for token in forced:
                self._append(token, None)
                if self.reason:
                    return

    def _append(self, token: int, logprob: TokenLogprob | None) -> None:
        self.tokens.append(token)
        if token in self._job.end_tokens:
            self._finish("stop")
            return
        self._sampler.record(token)
        if self._constraint:
            self._constraint.advance(token)
        self._settled += self._detokenizer.push(token, logprob)
        if self.stop_string is not None:
            self._finish("stop")
        elif self.generated >= self._job.max_tokens:
            self._finish("length")

    def _finish(self, reason: Literal["stop", "length"]) -> None:
        self.reason = reason
        self._settled += self._detokenizer.flush()

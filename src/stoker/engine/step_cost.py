"""What a step costs on this machine right now, as measured."""

from bisect import bisect_right
from functools import partial

import numpy as np

from stoker.core.backend import Sparsity

_SMOOTHING = 0.25
_OUTLIER = 3.0
_NOISE = 0.1
"""By what share two like steps differ."""
_DRIFT = np.array([0.03, 0.003])
"""How much the weights' pass and a token may change from step to step, as shares of that pass."""


class StepCostModel:
    """A step takes a pass over the weights, and some time for each token beyond the first.

    That time differs for a decoded token, which needs logits, and a prefilled one. In a mixture of
    experts the pass grows too, until the step's tokens take every expert. Sampling comes on top.
    """

    def __init__(self, sparsity: Sparsity | None = None) -> None:
        self._passes = (sparsity or Sparsity()).passes
        self._decode = _Line()
        self._prefill_token = _Average()
        self._sampling = _Average()

    @property
    def sampling_seconds(self) -> float:
        """For one sequence, with its grammar masks, logprobs and text."""
        return self._sampling.value

    def forward_seconds(self, decode_tokens: int) -> float:
        """For a step with no prefills."""
        # Uncapped, one high estimate could stop all drafts, and so never be measured again.
        weights_pass = self._decode.intercept
        token = min(max(self._decode.slope, weights_pass / 100), weights_pass * 0.75)
        return weights_pass * self._passes(decode_tokens) + token * max(decode_tokens - 1, 0)

    def pass_seconds(self, tokens: int) -> float:
        """For reading the weights alone, in a step of so many."""
        return self._decode.intercept * self._passes(tokens)

    def decode_token_seconds(self, beside: int) -> float:
        """What one more adds to a step of so many."""
        beside = max(beside, 1)
        return self.forward_seconds(beside + 1) - self.forward_seconds(beside)

    def prefill_seconds(self, tokens: int, beside: int = 0) -> float:
        """What they add to a step of `beside` decoded tokens."""
        return self._prefill_token.value * tokens + self._expert_seconds(tokens, beside)

    def prefill_tokens(self, seconds: float, beside: int = 0) -> int:
        """How many fit in this time, and at least one."""
        each = self._prefill_token.value
        counts = range(1, int(seconds / each) + 1 if each else 0)
        return max(
            bisect_right(counts, seconds, key=partial(self.prefill_seconds, beside=beside)), 1
        )

    def observe_forward(self, seconds: float, decode_tokens: int, prefill_tokens: int) -> None:
        if prefill_tokens:
            known = self.forward_seconds(decode_tokens)
            known += self._expert_seconds(prefill_tokens, decode_tokens)
            self._prefill_token.add(max(seconds - known, seconds / 10) / prefill_tokens)
        else:
            self._decode.add(self._passes(decode_tokens), decode_tokens - 1, seconds)

    def observe_sampling(self, seconds: float, sequences: int) -> None:
        if sequences:
            self._sampling.add(seconds / sequences)

    def _expert_seconds(self, tokens: int, beside: int) -> float:
        """For reading the experts that these tokens take, and those beside them do not."""
        return self._decode.intercept * (self._passes(beside + tokens) - self._passes(beside))


class _Line:
    """Follows `y = intercept * passes + slope * x` with a Kalman filter.

    So both are learnt from any steps that differ in size. With several users, or with a draft
    model, there may never be a step of one token to show the intercept alone.
    """

    def __init__(self) -> None:
        self.intercept = self.slope = 0.0
        self._covariance = np.zeros((2, 2))

    def add(self, passes: float, x: int, y: float) -> None:
        if not self.intercept:
            # The first guess is that a token costs a quarter of the weights' pass.
            self.intercept = y / (passes + x / 4)
            self.slope = self.intercept / 4
            self._covariance = np.diag([self.intercept**2, self.slope**2])
        self._covariance += np.diag((_DRIFT * self.intercept) ** 2)
        expected, row = self.intercept * passes + self.slope * x, np.array([passes, x])
        spread = self._covariance @ row
        gain = spread / (row @ spread + (_NOISE * expected) ** 2 or 1)
        self._covariance -= np.outer(gain, spread)
        to_intercept, to_slope = (gain * (min(y, _OUTLIER * expected) - expected)).tolist()
        self.intercept = max(self.intercept + to_intercept, self.intercept / 2)
        self.slope = max(self.slope + to_slope, 0)


class _Average:
    """Follows recent samples, and shrugs off a single stall."""

    def __init__(self) -> None:
        self.value = 0.0

    def add(self, sample: float) -> None:
        if self.value:
            self.value += _SMOOTHING * (min(sample, _OUTLIER * self.value) - self.value)
        else:
            self.value = sample

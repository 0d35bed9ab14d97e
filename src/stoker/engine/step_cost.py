"""What a step costs on this machine right now, as measured."""

_SMOOTHING = 0.25
_OUTLIER = 3.0


class StepCostModel:
    """A step takes one pass over the weights, and some time for each token beyond the first.

    That time differs for a decoded token, which needs logits, and a prefilled one. Sampling comes
    on top. Each term is learnt from the steps that isolate it.
    """

    def __init__(self) -> None:
        self._weights_pass = _Average()
        self._decode_token = _Average()
        self._prefill_token = _Average()
        self._sampling = _Average()

    @property
    def decode_token_seconds(self) -> float:
        # Uncapped, one high estimate could stop all drafts, and so never be measured again.
        weights_pass = self._weights_pass.value
        return min(self._decode_token.value or weights_pass / 4, weights_pass * 0.75)

    @property
    def sampling_seconds(self) -> float:
        """For one sequence, with its grammar masks, logprobs and text."""
        return self._sampling.value

    def forward_seconds(self, decode_tokens: int) -> float:
        """For a step with no prefills."""
        return self._weights_pass.value + self.decode_token_seconds * max(decode_tokens - 1, 0)

    def prefill_seconds(self, tokens: int) -> float:
        return self._prefill_token.value * tokens

    def prefill_tokens(self, seconds: float) -> int:
        """How many fit in this time, and at least one."""
        each = self._prefill_token.value
        return max(int(seconds / each), 1) if each else 1

    def observe_forward(self, seconds: float, decode_tokens: int, prefill_tokens: int) -> None:
        if prefill_tokens:
            extra = max(seconds - self.forward_seconds(decode_tokens), seconds / 10)
            self._prefill_token.add(extra / prefill_tokens)
        elif decode_tokens == 1:
            self._weights_pass.add(seconds)
        elif self._weights_pass.value:
            extra = max(seconds - self._weights_pass.value, seconds / 100)
            self._decode_token.add(extra / (decode_tokens - 1))
        else:
            self._weights_pass.add(seconds / (1 + (decode_tokens - 1) / 4))

    def observe_sampling(self, seconds: float, sequences: int) -> None:
        if sequences:
            self._sampling.add(seconds / sequences)


class _Average:
    """Follows recent samples, and shrugs off a single stall."""

    def __init__(self) -> None:
        self.value = 0.0

    def add(self, sample: float) -> None:
        if self.value:
            self.value += _SMOOTHING * (min(sample, _OUTLIER * self.value) - self.value)
        else:
            self.value = sample

"""What a step costs on this machine right now, as measured."""

_SMOOTHING = 0.25
_OUTLIER = 3.0


class Pace:
    """Models a step as `floor + row * (further rows of replies) + prompt_token * (prompt tokens)`.

    The floor is one pass over the weights. Each term is learnt from the steps that isolate it.
    """

    def __init__(self) -> None:
        self._floor = _Average()
        self._row = _Average()
        self._prompt_token = _Average()

    @property
    def row_seconds(self) -> float:
        # The cap keeps near-certain drafts coming, and so keeps this estimate fresh.
        floor = self._floor.value
        return min(self._row.value or floor / 4, floor * 0.75)

    def seconds(self, rows: int) -> float:
        """For a step with no prompt tokens."""
        return self._floor.value + self.row_seconds * max(rows - 1, 0)

    def prompt_seconds(self, tokens: int) -> float:
        return self._prompt_token.value * tokens

    def prompt_tokens_within(self, seconds: float, rows: int) -> int:
        """However slow the model, the prompt gets as much of a step as the replies do."""
        replies = self.seconds(rows)
        if not self._prompt_token.value:
            return 1
        return max(int(max(seconds - replies, replies) / self._prompt_token.value), 1)

    def observe(self, seconds: float, rows: int, prompt_tokens: int) -> None:
        if prompt_tokens:
            extra = max(seconds - self.seconds(rows), seconds / 10)
            self._prompt_token.add(extra / prompt_tokens)
        elif rows == 1:
            self._floor.add(seconds)
        elif self._floor.value:
            self._row.add(max(seconds - self._floor.value, seconds / 100) / (rows - 1))
        else:
            self._floor.add(seconds / (1 + (rows - 1) / 4))


class _Average:
    """Follows recent samples, and shrugs off a single stall."""

    def __init__(self) -> None:
        self.value = 0.0

    def add(self, sample: float) -> None:
        if self.value:
            self.value += _SMOOTHING * (min(sample, _OUTLIER * self.value) - self.value)
        else:
            self.value = sample

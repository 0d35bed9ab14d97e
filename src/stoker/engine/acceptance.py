"""How often draft tokens turn out right."""

from collections.abc import Sequence

from stoker.engine.tokens import Tokens

_PRIOR_WEIGHT = 4.0
_MEMORY = 0.97


class AcceptanceRates:
    """For one sequence and one source of drafts, a rate for each level of that source's confidence.

    It learns from every proposal, also those too costly to verify, so that speculation resumes
    when it would pay.
    """

    def __init__(self, priors: Sequence[float]) -> None:
        self._levels = [_Rate(prior) for prior in priors]
        self._overall = _Rate(sum(priors) / len(priors))
        self._pending: list[tuple[int, int]] = []

    @property
    def overall(self) -> float:
        return self._overall.value

    def propose(self, token: int, level: int) -> float:
        """Notes the next token of a draft. Returns its chance if those before it are right."""
        self._pending.append((token, level))
        return self._levels[level].value

    def learn(self, sampled: Tokens) -> None:
        """Takes the tokens that came instead of those proposed since the last call."""
        for (proposed, level), token in zip(self._pending, sampled, strict=False):
            for rate in (self._levels[level], self._overall):
                rate.add(accepted=proposed == token)
            if proposed != token:
                break
        self._pending.clear()


class _Rate:
    def __init__(self, prior: float) -> None:
        self.value = prior
        self._weight = _PRIOR_WEIGHT

    def add(self, *, accepted: bool) -> None:
        self._weight = self._weight * _MEMORY + 1
        self.value += (accepted - self.value) / self._weight

"""Speculative decoding: which draft tokens are worth verifying in a step.

Drafts come from the grammar, from an n-gram match or from a draft model. One rule holds for all of
them: a token is added while that is expected to raise the step's tokens a second. Sampling costs
the same for each token that is kept, drafted or not, so it has no part in the rule.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from stoker.engine.acceptance import AcceptanceRates
from stoker.engine.draft_model import MODEL_PRIORS, DraftModel
from stoker.engine.ngram import NGRAM_PRIORS, propose_ngram
from stoker.engine.sequence import Scheduled, Sequence
from stoker.engine.step_cost import StepCostModel
from stoker.engine.tokens import Tokens

_MARGIN = 1.15
"""A draft must be expected to beat its cost by this much, since both are estimates."""
_GRAMMAR_CHANCE = 0.9
_RETRY_STEPS = 32
"""A draft model that seems too slow runs once in so many steps, to be measured again."""


@dataclass(frozen=True, slots=True)
class _Rates:
    ngram: AcceptanceRates = field(default_factory=lambda: AcceptanceRates(NGRAM_PRIORS))
    model: AcceptanceRates = field(default_factory=lambda: AcceptanceRates(MODEL_PRIORS))


class _Forecast:
    """The tokens that a step is expected to yield, and the time that it will take."""

    def __init__(
        self, decodes: list[Scheduled], cost: StepCostModel, max_size: int, price: int
    ) -> None:
        """A draft token costs as much as `price` decoded ones."""
        self._cost, self._price = cost, price
        self._size, self._max_size = sum(each.size for each in decodes), max_size
        self.seconds = cost.forward_seconds(self._size)
        self._tokens = float(len(decodes))

    @property
    def token_seconds(self) -> float:
        return self._price * self._cost.decode_token_seconds(beside=self._size)

    def pays(self, tokens: float, seconds: float) -> bool:
        has_room = self._size < self._max_size
        return has_room and tokens * self.seconds > self._tokens * seconds * _MARGIN

    def saving(self, tokens: float, seconds: float) -> float:
        """The seconds gained by spending these on so many more tokens."""
        return tokens * self.seconds / self._tokens - seconds

    def add_if_it_pays(self, decode: Scheduled, token: int, chance: float) -> bool:
        if not self.pays(chance, self.token_seconds):
            return False
        decode.draft.append(token)
        self._tokens += chance
        self.seconds += self.token_seconds
        self._size += 1
        return True


class Speculator:
    def __init__(
        self,
        cost: StepCostModel,
        model: DraftModel | None,
        *,
        max_draft_tokens: int,
        batch_tokens: int,
    ) -> None:
        self._cost = cost
        self._model = model
        self._max_draft_tokens = max_draft_tokens
        self._max_size = batch_tokens // 2  # The other half is left to prefills.
        self._rates: defaultdict[Sequence, _Rates] = defaultdict(_Rates)
        self._steps_without_model = 0
        self.rejection_recomputes = False
        """Whether a rejection was seen to roll back accepted tokens too, as in recurrent state."""

    def add_drafts(self, decodes: list[Scheduled]) -> None:
        """Each decode takes its draft from the source that is likelier to be right."""
        price = 2 if self.rejection_recomputes else 1
        forecast = _Forecast(decodes, self._cost, self._max_size, price)
        lookups = {
            each: self._grammar_or_ngram_draft(each.sequence)
            for each in decodes
            if self._draft_budget(each) > 0
        }
        prefer_model = []
        for decode, draft in lookups.items():
            # The draft model's KV cache is small and has no preemption, so people have it all.
            has_model = self._model and not decode.sequence.low_priority
            if has_model and (not draft or draft[0][1] < self._model_chance(decode)):
                prefer_model.append(decode)
            else:
                self._add(decode, draft, forecast)
        if self._model and prefer_model:
            self._add_from_model(self._model, prefer_model, forecast)
        for decode in prefer_model:
            if not decode.draft:  # The draft model was too slow, or was not ready.
                self._add(decode, lookups[decode], forecast)

    def learn(self, sequence: Sequence, sampled: Tokens) -> None:
        if rates := self._rates.get(sequence):
            rates.ngram.learn(sampled)
            rates.model.learn(sampled)

    def release(self, sequence: Sequence) -> None:
        self._rates.pop(sequence, None)
        if self._model:
            self._model.release(sequence)

    def _draft_budget(self, decode: Scheduled) -> int:
        """How many more draft tokens it can take."""
        sequence = decode.sequence
        if decode.count < sequence.uncomputed or not sequence.computed:
            return 0
        # A chunk that recomputes accepted tokens gets none: a rejection would roll it back again.
        if self.rejection_recomputes and decode.count > 1:
            return 0
        return min(self._max_draft_tokens, sequence.output.remaining - 1) - len(decode.draft)

    def _grammar_or_ngram_draft(self, sequence: Sequence) -> list[tuple[int, float]]:
        """A draft that costs nothing to make."""
        if likely := sequence.output.draft_tokens():
            return [(likely[0], _GRAMMAR_CHANCE), *((token, 1.0) for token in likely[1:])]
        return propose_ngram(sequence.tokens, self._rates[sequence].ngram)

    def _add(self, decode: Scheduled, draft: list[tuple[int, float]], forecast: _Forecast) -> None:
        chance = 1.0
        for token, token_chance in draft[: self._draft_budget(decode)]:
            chance *= token_chance
            if not forecast.add_if_it_pays(decode, token, chance):
                return

    def _add_from_model(
        self, model: DraftModel, decodes: list[Scheduled], forecast: _Forecast
    ) -> None:
        """Each round is one batched step of the draft model, which adds a token to each draft."""
        self._steps_without_model += 1
        chances = dict.fromkeys(decodes, 1.0)
        batch, saving = self._next_round(model, chances, forecast)
        batch = model.catch_up(batch, saving)
        while batch:
            self._steps_without_model = 0
            forecast.seconds += model.cost.forward_seconds(len(batch))
            before, chances = chances, {}
            for decode, (token, level) in model.predict(batch).items():
                chance = before[decode] * self._rates[decode.sequence].model.propose(token, level)
                if forecast.add_if_it_pays(decode, token, chance):
                    chances[decode] = chance
            batch, _ = self._next_round(model, chances, forecast)

    def _next_round(
        self, model: DraftModel, chances: dict[Scheduled, float], forecast: _Forecast
    ) -> tuple[list[Scheduled], float]:
        """Those whose next draft token should pay for its making too, and the saving for each."""
        gains = {
            decode: gain
            for decode, chance in chances.items()
            if self._draft_budget(decode) > 0
            and forecast.pays(gain := chance * self._model_chance(decode), forecast.token_seconds)
        }
        tokens = sum(gains.values())
        seconds = model.cost.forward_seconds(len(gains)) + forecast.token_seconds * len(gains)
        if forecast.pays(tokens, seconds):
            return list(gains), forecast.saving(tokens, seconds) / len(gains)
        return list(gains) if self._steps_without_model > _RETRY_STEPS else [], 0.0

    def _model_chance(self, decode: Scheduled) -> float:
        return self._rates[decode.sequence].model.overall

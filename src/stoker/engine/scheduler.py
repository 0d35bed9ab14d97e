"""How one step's time is spent: on replies first, then on their drafts, then on prompts."""

from dataclasses import dataclass, field

from stoker.core.backend import Chunk, Limits
from stoker.core.models import EngineOptions
from stoker.engine.pace import Pace
from stoker.engine.residents import Residents
from stoker.engine.sequence import Sequence
from stoker.engine.tokens import Tokens, pack

_REPLY_SHARE = 0.3
"""The share of its speed that a reply keeps behind prompts: a quarter, and a margin for noise."""
_OLDEST_EVERY = 4
"""Short prompts go first, but every so many steps the oldest does, so that none starves."""
_LARGEST_BURST = 8
"""How many prompts may wait for each other, which bounds the wait of the first."""
_SCORING_PRICE = 4
"""A prompt token whose logprobs are wanted needs a row of logits, and so counts as this many."""
_DRAFT_MARGIN = 1.15
"""A draft must be expected to beat its cost by this much, since both are estimates."""


@dataclass(slots=True)
class Work:
    """One sequence's part of a step."""

    sequence: Sequence
    count: int
    draft: Tokens = field(default_factory=lambda: pack(()))

    @property
    def size(self) -> int:
        return self.count + len(self.draft)

    def chunk(self) -> Chunk:
        sequence = self.sequence
        assert sequence.handle is not None
        tokens = sequence.tokens[sequence.computed : sequence.computed + self.count] + self.draft
        rows = max(sequence.computed + self.size - sequence.first_wanted_row, 0)
        return Chunk(sequence.handle, tokens, rows)


@dataclass(frozen=True, slots=True)
class Plan:
    replies: list[Work]
    prompts: list[Work]

    @property
    def work(self) -> list[Work]:
        return self.replies + self.prompts


class Scheduler:
    def __init__(self, residents: Residents, limits: Limits, options: EngineOptions) -> None:
        self._residents = residents
        self._batch_tokens = limits.batch_tokens
        self._step_seconds = options.step_seconds
        self._drafting = options.drafting and limits.rewinds
        self._pace = Pace()
        self._steps_owed = 0.0
        self._prompt_steps = 0

    def plan(self) -> Plan:
        ready = [
            each
            for each in self._residents.running.values()
            if each.handle is not None and not each.saved
        ]
        replies = self._replies([each for each in ready if each.replying])
        prompts = [each for each in ready if not each.replying]
        if self._drafting:
            self._draft(replies)
        if not prompts or (replies and self._steps_owed >= 1):
            return Plan(replies, [])
        rows = _size(replies)
        budget = self._batch_tokens - rows
        if replies:
            budget = min(budget, self._pace.prompt_tokens_within(self._step_seconds, rows))
        return Plan(replies, self._prompts(prompts, budget, paced=bool(replies)))

    def observe(self, plan: Plan, seconds: float) -> None:
        rows = _size(plan.replies)
        self._pace.observe(seconds, rows, _size(plan.prompts))
        self._prompt_steps += bool(plan.prompts)
        if not rows:
            self._steps_owed = 0
        elif not plan.prompts:
            self._steps_owed = max(self._steps_owed - (1 - _REPLY_SHARE), 0)
        elif alone := self._pace.seconds(rows):
            # A step with prompts gave replies one token, in the time of several. Quick steps with
            # no prompts make up for it.
            self._steps_owed = max(self._steps_owed + _REPLY_SHARE * seconds / alone - 1, 0)

    def _replies(self, sequences: list[Sequence]) -> list[Work]:
        """Each gets at least one token. Forced tokens make a gap of more."""
        spare = self._batch_tokens - len(sequences)
        replies = []
        for sequence in sequences:
            replies.append(Work(sequence, min(sequence.gap, 1 + spare)))
            spare -= replies[-1].count - 1
        return replies

    def _draft(self, replies: list[Work]) -> None:
        """Adds a guessed token while it is expected to raise the step's tokens a second."""
        rows = _size(replies)
        expected = float(len(replies))
        for work in replies:
            sequence = work.sequence
            if work.count < sequence.gap:
                continue
            allowed = sequence.job.max_tokens - sequence.reply.generated - 1
            for token, chance in sequence.guess():
                pays = (
                    chance * self._pace.seconds(rows)
                    > expected * self._pace.row_seconds * _DRAFT_MARGIN
                )
                if not pays or len(work.draft) >= allowed or 2 * rows >= self._batch_tokens:
                    break
                work.draft.append(token)
                rows += 1
                expected += chance

    def _prompts(self, oldest_first: list[Sequence], budget: int, *, paced: bool) -> list[Work]:
        order = sorted(oldest_first, key=self._tokens_until_wanted)
        if self._prompt_steps % _OLDEST_EVERY == _OLDEST_EVERY - 1:
            order.sort(key=lambda sequence: sequence is not oldest_first[0])
        gathering = not paced and self._is_gathering(order, budget)
        prompts: list[Work] = []
        for sequence in order:
            stop = min(self._residents.next_stop(sequence), len(sequence.tokens) - gathering)
            wanted = stop - sequence.computed
            price = _SCORING_PRICE if sequence.job.score_prompt else 1
            # Part of a long prompt would only hold up the short ones that end in this step.
            if budget <= 0 or (prompts and wanted * price > budget and not (paced or gathering)):
                break
            if wanted:
                prompts.append(Work(sequence, min(wanted, max(budget // price, 1))))
                budget -= prompts[-1].count * price
        return prompts

    def _is_gathering(self, prompts: list[Sequence], budget: int) -> bool:
        """Whether prompts of like length keep their last tokens back, to begin replying together.

        Otherwise the first reply would have all the others read in small, slow chunks.
        """
        if len(prompts) > _LARGEST_BURST or any(each.first_token is not None for each in prompts):
            return False
        lengths = [each.uncached for each in prompts]
        left = sum(each.gap for each in prompts)
        # The rest of a burst arrives during its first step.
        opening = left > len(prompts) and all(each.began is None for each in prompts)
        slow = self._pace.prompt_seconds(left) > self._step_seconds
        return max(lengths) <= 2 * min(lengths) and (left > budget or (opening and slow))

    def _tokens_until_wanted(self, sequence: Sequence) -> int:
        """Until its own first token, or until a sequence that waits for it can go on."""
        return min([len(sequence.tokens), *self._residents.awaited(sequence)]) - sequence.computed


def _size(work: list[Work]) -> int:
    return sum(each.size for each in work)

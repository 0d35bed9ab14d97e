"""The scheduling policy: who is admitted, what goes into a step, and who is preempted.

`Engine.step` calls `admit`, `restore_segment` and `schedule`, and `observe` after the forward pass.

1. Admission. Sequences leave the queue while their tokens fit the KV cache with some headroom. If
   the next does not, and another owner has two more admitted, that owner's newest is preempted.
2. The batch. Every decode gets its token, then drafts, and prefill chunks fill what time is left.
   Encoding an image takes the place of prefills. If both are wanted, steps take turns.
3. Preemption. If the batch does not fit even after eviction, or the KV cache shrinks, sequences go
   back to the queue.

Each priority has a lane, with its own queue and admitted sequences, and all this applies to one
lane at a time. The low-priority lane is paused while the ordinary one has any sequence.

Invariants:
- Admission is decided afresh in each step, from those admitted and the head of the queue.
- Within a lane, no owner waits while another has two more sequences admitted.
- No ordinary sequence waits for room, or is preempted, while a low-priority one is admitted.
- The active lane's oldest admitted sequence is never preempted, so one always makes progress.
"""

from dataclasses import dataclass

from stoker.core.backend import Limits
from stoker.core.fairness import displaced_by
from stoker.engine.kv_cache_manager import KVCacheManager
from stoker.engine.lanes import Lanes
from stoker.engine.media_cache import MediaCache
from stoker.engine.sequence import Scheduled, Sequence, Status
from stoker.engine.speculation import Speculator
from stoker.engine.step_cost import StepCostModel

_HEADROOM_TOKENS = 32
"""Room that every sequence must have to grow, so a preempted one does not bounce straight back."""
_LONGEST_DECODE = 32
"""A reply with more uncomputed tokens than this, as after preemption, is scheduled as a prefill."""
_DECODE_SHARE = 0.3
"""The share of its speed that a decode keeps beside prefills: a quarter, and a margin for noise."""
_OLDEST_EVERY = 4
"""Short prefills go first, but in every so many turns the oldest does, so that none starves."""
_LARGEST_BURST = 8
"""How many prefills may wait for each other, which bounds the wait of the first."""
_BURST_LENGTH_RATIO = 2
_SCORING_WEIGHT = 4
"""A prompt token whose logprob is wanted needs logits, and so counts as this many tokens."""
_EFFICIENT_PASSES = 8
"""A step as long as so many passes over the weights loses little throughput to its own pass."""
_SMALLEST_BULK_SHARE = 0.25
"""Of `batch_tokens`. The kernels are slower on fewer, and a pass may not have been measured."""


@dataclass(frozen=True, slots=True)
class ScheduledBatch:
    decodes: list[Scheduled]
    prefills: list[Scheduled]
    weighted_prefill_tokens: int
    encoding: Sequence | None = None
    """Its next span is worked on, for about `encoding_seconds`."""
    encoding_seconds: float = 0.0

    @property
    def all(self) -> list[Scheduled]:
        return self.decodes + self.prefills


class Scheduler:
    def __init__(
        self,
        kv: KVCacheManager,
        media: MediaCache,
        cost: StepCostModel,
        speculator: Speculator,
        limits: Limits,
        step_seconds: float,
    ) -> None:
        self._kv = kv
        self._media = media
        self._cost = cost
        self._speculator = speculator
        self._limits = limits
        self._step_seconds = step_seconds
        self._decode_deficit = 0.0
        self._prefill_steps = 0
        self._encoded_last = False
        self.lanes = Lanes()

    @property
    def running(self) -> list[Sequence]:
        return self._with_status(Status.RUNNING)

    def add(self, sequence: Sequence) -> None:
        self.lanes.of(sequence).waiting.append(sequence)

    def finish(self, sequence: Sequence) -> None:
        """Ends a sequence, complete or not."""
        if sequence.status in (Status.WAITING, Status.PREEMPTED):
            self.lanes.of(sequence).waiting.remove(sequence)
        else:
            self._release(sequence)
        sequence.status = Status.FINISHED

    # 1. Admission

    def admit(self) -> list[Sequence]:
        """Returns those that it takes out of the queue."""
        for follower in self._with_status(Status.WAITING_FOR_PREFIX):
            follower.status = self._kv.poll_leader(follower)
        lane, new = self.lanes.active, []
        while lane.waiting:
            sequence = lane.waiting.peek(lane.admitted)
            if self._can_admit(sequence):
                lane.waiting.remove(sequence)
                lane.admitted.append(sequence)
                sequence.status = self._kv.attach(sequence)
                new.append(sequence)
            elif self.lanes.paused:
                self._preempt(self.lanes.victim())
            elif victim := displaced_by(sequence.owner, lane.admitted):
                self._preempt(victim)
            else:
                break  # Nobody overtakes it, or a long prompt could wait for ever.
        return new

    def restore_segment(self) -> bool:
        """Reads a little of the oldest sequence that is restoring. False if there is none."""
        for sequence in self._with_status(Status.RESTORING):
            while self.lanes.paused and not self._kv.make_room_to_restore(sequence):
                self._preempt(self.lanes.victim())
            sequence.status = self._kv.restore_segment(sequence)
            return True
        return False

    def _can_admit(self, sequence: Sequence) -> bool:
        if self.lanes.admitted >= self._limits.max_sequences:
            return False
        return not self.lanes.admitted or self._kv.fits(sequence, _HEADROOM_TOKENS)

    # 2. The batch

    def schedule(self) -> ScheduledBatch:
        running = self.running
        decodes = self._decodes([each for each in running if _is_decoding(each)])
        self._speculator.add_drafts(decodes)
        prompts = [each for each in running if not _is_decoding(each)]
        waiting = [each for each in prompts if self._media.is_waiting(each)]
        ready = [each for each in prompts if each not in waiting]
        is_owed = bool(self.lanes.ordinary and decodes) and self._decode_deficit >= 1
        encoding = None
        if waiting and not is_owed and not (ready and self._encoded_last):
            encoding = self._media.choose(self._in_turn(waiting, self._media.begun), prompts)
        prefills = [] if encoding else self._prefills(ready, decodes)
        self._preempt_until_fit(decodes, prefills)
        if encoding and encoding.status is Status.RUNNING:
            return ScheduledBatch(decodes, [], 0, encoding, self._spare_seconds(decodes))
        weighted = sum(each.count * _weight(each.sequence) for each in prefills)
        return ScheduledBatch(decodes, prefills, weighted)

    def observe(self, batch: ScheduledBatch, seconds: float) -> None:
        """Keeps decodes at `_DECODE_SHARE` of the speed that they would have with no prefills.

        A step earns them that share of the tokens they would have got in its time, and delivers
        one. While the deficit is a whole token, steps carry no prefill.
        """
        self._prefill_steps += bool(batch.prefills)
        if has_prompts := bool(batch.prefills or batch.encoding):
            self._encoded_last = batch.encoding is not None
        deficit = self._decode_deficit
        if not (batch.decodes and self.lanes.ordinary):
            deficit = 0
        elif not has_prompts:
            deficit += _DECODE_SHARE - 1
        elif decode_only_seconds := self._decode_seconds(batch.decodes):
            deficit += _DECODE_SHARE * seconds / decode_only_seconds - 1
        self._decode_deficit = max(deficit, 0)

    def _decodes(self, sequences: list[Sequence]) -> list[Scheduled]:
        """Each gets one token, and more if a grammar has forced some."""
        spare = self._limits.batch_tokens - len(sequences)
        decodes = []
        for sequence in sequences:
            decodes.append(Scheduled(sequence, min(sequence.uncomputed, 1 + spare)))
            spare -= decodes[-1].count - 1
        return decodes

    def _prefills(self, oldest_first: list[Sequence], decodes: list[Scheduled]) -> list[Scheduled]:
        if not oldest_first:
            return []
        if self.lanes.ordinary:
            budget = self._prefill_budget(decodes)
            order = self._in_turn(oldest_first, self._prefill_steps)
            is_burst = not decodes and self._is_burst(oldest_first, budget)
            # In a step with no time limit, a partial chunk would delay the others' first tokens.
            is_unpaced = not decodes and not is_burst
        else:  # Nobody waits for these first tokens, so all that counts is a full step.
            budget, order = self._bulk_budget(decodes), oldest_first
            is_burst = is_unpaced = False
        prefills: list[Scheduled] = []
        for sequence in order:
            end = len(sequence.tokens) - 1 if is_burst else len(sequence.tokens)
            end = min(end, self._kv.next_stop(sequence), self._media.encoded_until(sequence))
            remaining = end - sequence.computed
            weight = _weight(sequence)
            if budget <= 0 or (is_unpaced and prefills and remaining * weight > budget):
                break
            if remaining:
                count = self._chunk_size(sequence, min(remaining, max(budget // weight, 1)))
                prefills.append(Scheduled(sequence, count))
                budget -= count * weight
        return prefills

    def _chunk_size(self, sequence: Sequence, wanted: int) -> int:
        """One that would end inside a span with two-way attention stops before it, or after it."""
        start = sequence.computed
        for span in sequence.spans_left if self._limits.two_way_media else ():
            if span.start < start + wanted < span.end:
                return (span.start if span.start > start else span.end) - start
        return wanted

    def _in_turn(self, oldest_first: list[Sequence], turn: int) -> list[Sequence]:
        """Shortest remaining first, but the oldest first in every so many turns."""
        if turn % _OLDEST_EVERY == _OLDEST_EVERY - 1:
            return [oldest_first[0], *sorted(oldest_first[1:], key=self._tokens_until_useful)]
        return sorted(oldest_first, key=self._tokens_until_useful)

    def _prefill_budget(self, decodes: list[Scheduled]) -> int:
        """In weighted tokens. Beside decodes it is what keeps the step near `step_seconds`."""
        decoded = sum(each.size for each in decodes)
        budget = self._limits.batch_tokens - decoded
        if not decodes:
            return budget
        if self._decode_deficit >= 1:
            return 0
        return min(budget, self._cost.prefill_tokens(self._spare_seconds(decodes), beside=decoded))

    def _bulk_budget(self, decodes: list[Scheduled]) -> int:
        """For low priority. A person may arrive, so a step is no longer than efficiency needs."""
        decoded = sum(each.size for each in decodes)
        most = self._limits.batch_tokens
        seconds = max(self._step_seconds, _EFFICIENT_PASSES * self._cost.pass_seconds(most))
        tokens = self._cost.prefill_tokens(seconds - self._decode_seconds(decodes), beside=decoded)
        return min(max(tokens, int(_SMALLEST_BULK_SHARE * most)), most - decoded)

    def _spare_seconds(self, decodes: list[Scheduled]) -> float:
        """However slow the model, prompts get as much of a step as decodes do."""
        decoding = self._decode_seconds(decodes) if decodes else 0
        return max(self._step_seconds - decoding, decoding)

    def _decode_seconds(self, decodes: list[Scheduled]) -> float:
        forward = self._cost.forward_seconds(sum(each.size for each in decodes))
        return forward + self._cost.sampling_seconds * len(decodes)

    def _tokens_until_useful(self, sequence: Sequence) -> int:
        """Until its own first token, or until a follower can fork it."""
        return min([len(sequence.tokens), *self._kv.fork_positions(sequence)]) - sequence.computed

    def _is_burst(self, prefills: list[Sequence], budget: int) -> bool:
        """Whether a few prompts of similar length each stop one token short, to decode together.

        Otherwise the first one's decode would force all the others into small, slow chunks.
        """
        if len(prefills) > _LARGEST_BURST or any(each.output.generated for each in prefills):
            return False
        lengths = [len(each.tokens) - each.cached_tokens for each in prefills]
        if max(lengths) > _BURST_LENGTH_RATIO * min(lengths):
            return False
        remaining = sum(each.uncomputed for each in prefills)
        if remaining > budget:
            return True
        # They would all end in this step. But if it is their first, and slow, more may arrive.
        is_first = all(each.stats.first_scheduled is None for each in prefills)
        is_slow = self._cost.prefill_seconds(remaining) > self._step_seconds
        return is_first and is_slow and remaining > len(prefills)

    # 3. Preemption

    def resize(self, growth: int) -> None:
        while not self._kv.resize(growth):
            self._preempt(self.lanes.victim())

    def _preempt_until_fit(self, decodes: list[Scheduled], prefills: list[Scheduled]) -> None:
        while not self._kv.make_room(decodes + prefills):
            # Nobody who is running is preempted for a draft.
            if any(each.draft for each in decodes) and not self.lanes.paused:
                decodes[:] = [Scheduled(each.sequence, each.count) for each in decodes]
                continue
            victim = self.lanes.victim()
            self._preempt(victim)
            for part in (decodes, prefills):
                part[:] = [each for each in part if each.sequence is not victim]

    def _preempt(self, sequence: Sequence) -> None:
        lane = self.lanes.of(sequence)
        is_alone = self.lanes.active.admitted == [sequence]
        assert not is_alone, "the back end promised room for any one sequence"
        sequence.status = Status.PREEMPTED
        self._release(sequence)
        lane.waiting.prepend(sequence)
        lane.preemptions += 1

    def _release(self, sequence: Sequence) -> None:
        self.lanes.of(sequence).admitted.remove(sequence)
        self._kv.release(sequence)
        self._speculator.release(sequence)

    def _with_status(self, status: Status) -> list[Sequence]:
        return [each for each in self.lanes.active.admitted if each.status is status]


def _is_decoding(sequence: Sequence) -> bool:
    """Whether someone is receiving its tokens, and so would notice a slow step."""
    is_short = sequence.uncomputed <= _LONGEST_DECODE and not sequence.spans_left
    return sequence.output.generated > 0 and is_short


def _weight(sequence: Sequence) -> int:
    return _SCORING_WEIGHT if sequence.output.is_scoring else 1

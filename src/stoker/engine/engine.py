"""The loop: schedule, forward, sample."""

import time
from collections.abc import Callable

from stoker.core.backend import Backend, Logits, floor_to_block
from stoker.core.engine import EngineOutput, EngineRequest, EngineStats, StepResult
from stoker.core.errors import StokerError
from stoker.core.models import EngineOptions
from stoker.core.tokenizer import Tokenizer
from stoker.engine.constraint import Constraint
from stoker.engine.disk_cache import DiskCache
from stoker.engine.draft_model import DraftModel
from stoker.engine.kv_cache_manager import KVCacheManager
from stoker.engine.media_cache import MediaCache
from stoker.engine.output_state import OutputState
from stoker.engine.scheduler import ScheduledBatch, Scheduler
from stoker.engine.sequence import Scheduled, Sequence, SequenceStats
from stoker.engine.speculation import Speculator
from stoker.engine.step_cost import StepCostModel
from stoker.engine.tokens import shared_length

_SAVE_WHILE_BUSY_SECONDS = 0.5
_GROW_WHEN_FULLER_THAN = 0.75


class Engine:
    def __init__(
        self,
        backend: Backend,
        tokenizer: Tokenizer,
        options: EngineOptions,
        *,
        disk: DiskCache | None = None,
        draft_backend: Backend | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._backend = backend
        self._tokenizer = tokenizer
        self._options = options
        self._disk = disk
        self._clock = clock
        limits = backend.limits
        draft_model = None
        if draft_backend:
            vocabulary = min(limits.vocabulary, tokenizer.size)
            draft_model = DraftModel(draft_backend, vocabulary, options.step_seconds / 2, clock)
        self._cost = StepCostModel(limits.sparsity)
        self._kv = KVCacheManager(backend, disk)
        self._media = MediaCache(backend, clock)
        self._speculator = Speculator(
            self._cost,
            draft_model,
            max_draft_tokens=limits.max_draft_tokens if options.drafting else 0,
            batch_tokens=limits.batch_tokens,
        )
        self._scheduler = Scheduler(
            self._kv, self._media, self._cost, self._speculator, limits, options.step_seconds
        )
        self._sequences: dict[int, Sequence] = {}
        self._last_saved = clock()
        self._computed = self._reused = self._generated = 0

    @property
    def idle(self) -> bool:
        """Whether `step` has nothing to do, not even saving."""
        return not (self._sequences or (self._disk and self._disk.backlogged))

    @property
    def has_only_low_priority(self) -> bool:
        return bool(self._scheduler.lanes.low_priority) and not self._scheduler.lanes.ordinary

    @property
    def stats(self) -> EngineStats:
        lane = self._scheduler.lanes.ordinary
        return EngineStats(
            running=len(lane.admitted),
            waiting=len(lane.waiting),
            kv_tokens_used=self._kv.used,
            kv_tokens_total=self._kv.capacity,
            prompt_tokens_left=sum(
                each.uncomputed for each in lane.admitted if not each.output.generated
            ),
            prompt_tokens_computed=self._computed,
            prompt_tokens_reused=self._reused,
            tokens_generated=self._generated,
            preemptions=lane.preemptions,
        )

    @property
    def growth_wanted(self) -> int:
        """For `resize`. It asks before the cache is full, so that nothing is evicted meanwhile."""
        limits = self._backend.limits
        lane = self._scheduler.lanes.active
        admitted, waiting = lane.admitted, lane.waiting
        upcoming = [*admitted, waiting.peek(admitted)] if waiting else admitted
        needed = self._kv.used + sum(each.uncomputed for each in upcoming)
        needed += limits.state_tokens * sum(not each.output.generated for each in upcoming)
        is_tight = needed > _GROW_WHEN_FULLER_THAN * self._kv.capacity
        growth = (2 * needed if is_tight else self._kv.capacity) - limits.capacity
        return min(floor_to_block(growth), limits.max_growth)

    def submit(self, request: EngineRequest, constraint: Constraint | None = None) -> None:
        """The prompt is not empty, and with `max_tokens` it fits the context."""
        assert all(span.length <= self._backend.limits.media_tokens for span in request.media)
        output = OutputState(request, self._tokenizer, constraint, self._clock)
        sequence = Sequence(request, output, SequenceStats(arrived=self._clock()))
        self._sequences[request.id] = sequence
        self._scheduler.add(sequence)

    def cancel(self, request_id: int) -> None:
        """What it has computed stays in the prefix cache."""
        if sequence := self._sequences.get(request_id):
            self._finish(sequence)

    def resize(self, growth: int) -> None:
        """Makes the KV cache this many tokens larger than `Limits.capacity`."""
        self._scheduler.resize(growth)

    def step(self) -> StepResult:
        self._save()
        admitted = [sequence.request.id for sequence in self._scheduler.admit()]
        self._restore()
        batch = self._scheduler.schedule()
        started = self._clock()
        outputs = self._run(batch) if batch.all else []
        if batch.encoding:
            outputs += self._encode(batch.encoding, batch.encoding_seconds)
        if batch.all or batch.encoding:
            self._scheduler.observe(batch, self._clock() - started)
        return StepResult(outputs, admitted)

    def close(self) -> None:
        """Drops all requests, and saves what is worth keeping."""
        for sequence in list(self._sequences.values()):
            self._finish(sequence)
        while not self.idle:
            self.step()
        if self._disk:
            self._disk.close()

    def _save(self) -> None:
        """Saving takes cores from requests, so while there are any it only trickles."""
        if self._disk and self._disk.backlogged:
            busy = bool(self._sequences)
            if not busy or self._clock() - self._last_saved > _SAVE_WHILE_BUSY_SECONDS:
                self._kv.save_segment(wait=not busy)
                self._last_saved = self._clock()

    def _restore(self) -> None:
        deadline = self._clock() + self._options.step_seconds / 2
        while self._scheduler.restore_segment() and self._clock() <= deadline:
            pass

    def _encode(self, sequence: Sequence, seconds: float) -> list[EngineOutput]:
        """An image that is at fault ends only its own request."""
        self._note_scheduled(sequence, self._clock())
        try:
            self._media.encode(sequence, self._scheduler.running, seconds)
        except StokerError as error:
            sequence.output.fail(error)
            return [self._report(sequence)]
        return []

    def _run(self, batch: ScheduledBatch) -> list[EngineOutput]:
        started = self._clock()
        chunks = [
            self._kv.chunk(each, self._media.embeddings(each.sequence, each.end))
            for each in batch.all
        ]
        logits = self._backend.forward(chunks)
        to_sample = []
        for scheduled, chunk in zip(batch.all, chunks, strict=True):
            chunk_logits, logits = logits[: chunk.logit_count], logits[chunk.logit_count :]
            last_logits = self._mark_computed(scheduled, chunk_logits, started)
            if len(last_logits) or scheduled.sequence.output.failure:
                to_sample.append((scheduled, last_logits))
        forwarded = self._clock()
        outputs = [self._sample(scheduled, last_logits) for scheduled, last_logits in to_sample]
        ended, decode_tokens = self._clock(), sum(each.size for each in batch.decodes)
        self._cost.observe_forward(
            forwarded - started, decode_tokens, batch.weighted_prefill_tokens
        )
        self._cost.observe_sampling(ended - forwarded, len(outputs))
        return outputs

    def _mark_computed(self, scheduled: Scheduled, logits: Logits, started: float) -> Logits:
        """Counts a chunk as computed, and scores any prompt in it. Returns the logits to sample."""
        sequence = scheduled.sequence
        self._note_scheduled(sequence, started)
        if not sequence.output.generated:
            self._computed += scheduled.count
        is_last_chunk = scheduled.count == sequence.uncomputed
        scored = len(logits) - (1 + len(scheduled.draft) if is_last_chunk else 0)
        for row in logits[:scored]:
            sequence.output.score_prompt(row)
        self._kv.advance(sequence, scheduled.end)
        return logits[scored:]

    def _note_scheduled(self, sequence: Sequence, now: float) -> None:
        if (stats := sequence.stats).first_scheduled is None:
            stats.first_scheduled, stats.cached_tokens = now, sequence.computed
            self._reused += stats.cached_tokens

    def _sample(self, scheduled: Scheduled, logits: Logits) -> EngineOutput:
        """Samples position after position, for as long as the draft foresaw what was sampled.

        Every token comes from its true distribution. A draft only supplies the next logits early.
        """
        sequence, draft = scheduled.sequence, scheduled.draft
        known = len(sequence.tokens)
        sampled = sequence.tokens[known:]
        while not sequence.output.finish_reason and sampled == draft[: len(sampled)]:
            sequence.output.extend(logits[len(sampled)])
            sampled = sequence.tokens[known:]
        self._generated += len(sampled)
        self._speculator.learn(sequence, sampled)
        if draft:
            accepted = shared_length(sampled, draft)
            sequence.stats.drafted_tokens += len(draft)
            sequence.stats.accepted_tokens += accepted
            self._kv.roll_back(sequence, known + accepted)
            self._speculator.rejection_recomputes |= sequence.computed < known + accepted
        return self._report(sequence)

    def _report(self, sequence: Sequence) -> EngineOutput:
        now, output = self._clock(), sequence.output
        is_first = sequence.stats.first_token is None
        if is_first:
            sequence.stats.first_token = now
        prompt_logprobs = tuple(output.prompt_logprobs.values) if is_first else ()
        if outcome := sequence.outcome(now):
            self._finish(sequence)
        return EngineOutput(sequence.request.id, output.take_pieces(), prompt_logprobs, outcome)

    def _finish(self, sequence: Sequence) -> None:
        del self._sequences[sequence.request.id]
        self._scheduler.finish(sequence)

"""The loop: plan, forward, sample, commit."""

import time
from collections.abc import Callable

from stoker.core.backend import Backend, Chunk, Logits
from stoker.core.engine import EngineOutput, EngineRequest, EngineStats
from stoker.core.models import EngineOptions
from stoker.core.tokenizer import Tokenizer
from stoker.engine.constraint import Constraint
from stoker.engine.continuation import Continuation
from stoker.engine.disk_cache import DiskCache
from stoker.engine.residents import Residents
from stoker.engine.scheduler import Plan, Scheduler, Work
from stoker.engine.sequence import Sequence
from stoker.engine.tokens import shared_length

_SAVE_WHILE_BUSY_SECONDS = 0.5


class Engine:
    def __init__(
        self,
        backend: Backend,
        tokenizer: Tokenizer,
        options: EngineOptions,
        disk: DiskCache | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._backend = backend
        self._tokenizer = tokenizer
        self._options = options
        self._disk = disk
        self._clock = clock
        self._residents = Residents(backend, disk)
        self._scheduler = Scheduler(self._residents, backend.limits, options)
        self._last_saved = clock()
        self.seated: list[int] = []
        """The jobs that the last step took out of the queue."""
        self._computed = self._reused = self._generated = 0

    @property
    def idle(self) -> bool:
        """Whether `step` has nothing to do, not even saving."""
        return not (self._has_jobs or (self._disk and self._disk.backlogged))

    @property
    def stats(self) -> EngineStats:
        capacity, residents = self._backend.limits.capacity, self._residents
        used = capacity - self._backend.free_tokens()
        running = residents.running.values()
        return EngineStats(
            running=len(running),
            waiting=len(residents.waiting),
            kv_tokens_used=used,
            kv_tokens_total=capacity,
            prompt_tokens_left=sum(each.gap for each in running if each.first_token is None),
            prompt_tokens_computed=self._computed,
            prompt_tokens_reused=self._reused,
            tokens_generated=self._generated,
        )

    def submit(self, job: EngineRequest, constraint: Constraint | None = None) -> None:
        """The prompt is not empty, and with `max_tokens` it fits the context."""
        reply = Continuation(job, self._tokenizer, constraint)
        self._residents.add(Sequence(job, reply, arrived=self._clock()))

    def cancel(self, job: int) -> None:
        self._residents.remove(job)

    def step(self) -> list[EngineOutput]:
        self._save()
        self.seated = self._residents.admit()
        self._restore()
        plan, chunks = self._plan()
        if not chunks:
            return []
        started = self._clock()
        logits = self._backend.forward(chunks)
        self._scheduler.observe(plan, self._clock() - started)
        updates = []
        for work, chunk in zip(plan.work, chunks, strict=True):
            rows, logits = logits[: chunk.logit_count], logits[chunk.logit_count :]
            if update := self._commit(work, rows, started):
                updates.append(update)
        return updates

    def close(self) -> None:
        """Drops all jobs, and saves what is worth keeping."""
        for job in [*self._residents.waiting, *self._residents.running]:
            self.cancel(job)
        while not self.idle:
            self.step()
        if self._disk:
            self._disk.close()

    @property
    def _has_jobs(self) -> bool:
        return bool(self._residents.running or self._residents.waiting)

    def _save(self) -> None:
        """Saving takes cores from replies, so while there are any it only trickles."""
        if self._disk and self._disk.backlogged:
            busy = self._has_jobs
            if not busy or self._clock() - self._last_saved > _SAVE_WHILE_BUSY_SECONDS:
                self._disk.save_some(self._residents.cache, wait=not busy)
                self._last_saved = self._clock()

    def _restore(self) -> None:
        deadline = self._clock() + self._options.step_seconds / 2
        for sequence in self._residents.running.values():
            while sequence.saved:
                self._residents.restore_some(sequence)
                if self._clock() > deadline:
                    return

    def _plan(self) -> tuple[Plan, list[Chunk]]:
        while True:
            plan = self._scheduler.plan()
            chunks = [work.chunk() for work in plan.work]
            if self._make_room(chunks):
                return plan, chunks
            self._residents.park_youngest()

    def _make_room(self, chunks: list[Chunk]) -> bool:
        # Evicting can make a shared page private, so the cost is asked again each time.
        while (
            sum(self._backend.cost(c.handle, len(c.tokens)) for c in chunks)
            > self._backend.free_tokens()
        ):
            if not self._residents.cache.evict():
                return False
        return True

    def _commit(self, work: Work, rows: Logits, started: float) -> EngineOutput | None:
        sequence, reply = work.sequence, work.sequence.reply
        if sequence.began is None:
            sequence.began, sequence.cached = started, sequence.computed
            self._reused += sequence.cached
        if sequence.first_token is None:
            self._computed += work.count
        sequence.computed += work.count
        prompt_rows = len(rows) - (0 if sequence.gap else 1 + len(work.draft))
        for row in rows[:prompt_rows]:
            reply.score_prompt(row)
        self._residents.checkpoint(sequence)
        if sequence.gap and not reply.failure:
            return None
        before = reply.generated
        self._sample(work, rows[prompt_rows:])
        self._generated += reply.generated - before
        now, first = self._clock(), sequence.first_token is None
        if first:
            sequence.first_token = now
        scored = tuple(reply.prompt_logprobs) if first and sequence.job.score_prompt else ()
        update = EngineOutput(sequence.job.id, reply.take_pieces(), scored, sequence.outcome(now))
        if update.outcome:
            self._residents.remove(sequence.job.id)
        return update

    def _sample(self, work: Work, rows: Logits) -> None:
        """Samples row after row for as long as the draft foresaw what was sampled.

        Every token comes from its true distribution. A draft only supplies the next row early.
        """
        sequence, draft = work.sequence, work.draft
        known = len(sequence.tokens)
        added = sequence.tokens[known:]
        while not sequence.reply.reason and added == draft[: len(added)]:
            sequence.reply.extend(rows[len(added)])
            added = sequence.tokens[known:]
        sequence.drafter.learn(added)
        if draft:
            accepted = shared_length(added, draft)
            sequence.computed += accepted
            sequence.drafted += len(draft)
            sequence.accepted += accepted
            assert sequence.handle is not None
            self._backend.truncate(sequence.handle, sequence.computed)

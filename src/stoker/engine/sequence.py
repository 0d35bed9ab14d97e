"""A request inside the engine."""

from dataclasses import dataclass, field
from enum import Enum, auto

from stoker.core.engine import EngineRequest, Outcome
from stoker.core.events import Timings
from stoker.core.images import MediaSpan
from stoker.engine.cache_key import CacheKey
from stoker.engine.output_state import OutputState
from stoker.engine.tokens import Tokens, pack


class Status(Enum):
    """Only the scheduler changes it. The first two are in its queue, the next three admitted."""

    WAITING = auto()
    PREEMPTED = auto()
    """Its state went to the prefix cache, and it resumes from what is left of that."""
    WAITING_FOR_PREFIX = auto()
    """Another sequence is computing a prefix that this one will fork."""
    RESTORING = auto()
    """Its prefix is being read from the disk cache."""
    RUNNING = auto()
    FINISHED = auto()


@dataclass(slots=True)
class SequenceStats:
    arrived: float
    first_scheduled: float | None = None
    first_token: float | None = None
    cached_tokens: int = 0
    """What it had not computed itself when it was first scheduled."""
    diverged_at: int | None = None
    drafted_tokens: int = 0
    accepted_tokens: int = 0


@dataclass(eq=False, slots=True)
class Sequence:
    """It has tokens and a count of those computed, and each step computes some of the rest.

    Chunked prefill, cache hits, preemption and forced tokens only change how many are left.
    """

    request: EngineRequest
    output: OutputState
    stats: SequenceStats
    status: Status = Status.WAITING
    computed: int = 0
    branch: int | None = None
    """Where it leaves an earlier sequence, if that is worth a checkpoint."""
    _key: CacheKey | None = None

    @property
    def checkpoints(self) -> tuple[int, ...]:
        turns = self.request.checkpoints
        if self.low_priority:  # No next turn is expected, so only the system prompt's is of use.
            turns = turns[:-1][:1]
        return (*turns, *filter(None, [self.branch]))

    @property
    def low_priority(self) -> bool:
        return self.request.low_priority

    @property
    def owner(self) -> str:
        return self.request.owner

    @property
    def tokens(self) -> Tokens:
        return self.output.tokens

    @property
    def uncomputed(self) -> int:
        return len(self.tokens) - self.computed

    @property
    def cached_tokens(self) -> int:
        """How many of its tokens a cache supplied."""
        return self.computed if self.stats.first_scheduled is None else self.stats.cached_tokens

    @property
    def spans_left(self) -> list[MediaSpan]:
        """Those of its media that it has yet to compute, in whole or in part."""
        return [span for span in self.request.media if span.end > self.computed]

    @property
    def cache_key(self) -> CacheKey:
        """Of all its tokens, computed or not."""
        key = self._key or CacheKey.of_prompt(self.request)
        self._key = key.extended(self.tokens[len(key) :]) if len(key) < len(self.tokens) else key
        return self._key

    @property
    def first_logit_position(self) -> int:
        """Logits are needed from here on, so no cache can stand in for these tokens."""
        return self.max_reusable(len(self.tokens))

    def max_reusable(self, shared: int, cached_logprobs: int = 0) -> int:
        """How many tokens may come from cached state that shares `shared` of them.

        The last token is always computed, for its logits. A request for the prompt's logprobs must
        also compute from the token before the first logprob that neither it nor the cache has.
        """
        if not self.output.is_scoring:
            return min(shared, len(self.tokens) - 1)
        known = max(len(self.output.prompt_logprobs), min(shared, cached_logprobs))
        return min(shared, known - 1)

    def outcome(self, now: float) -> Outcome | None:
        output, stats = self.output, self.stats
        if output.finish_reason is None:
            return None
        assert stats.first_scheduled is not None
        assert stats.first_token is not None
        timings = Timings(
            queue_seconds=stats.first_scheduled - stats.arrived,
            prompt_seconds=stats.first_token - stats.first_scheduled,
            generation_seconds=now - stats.first_token,
            drafted_tokens=stats.drafted_tokens,
            accepted_tokens=stats.accepted_tokens,
            diverged_at=stats.diverged_at,
        )
        return Outcome(
            output.finish_reason,
            output.stop_string,
            output.generated,
            stats.cached_tokens,
            timings,
            output.failure,
        )


@dataclass(eq=False, slots=True)
class Scheduled:
    """One sequence's part of a step: its next `count` uncomputed tokens, then any draft."""

    sequence: Sequence
    count: int
    draft: Tokens = field(default_factory=lambda: pack(()))

    @property
    def size(self) -> int:
        return self.count + len(self.draft)

    @property
    def end(self) -> int:
        """Where its known tokens end, until they are counted as computed."""
        return self.sequence.computed + self.count

"""A job inside the engine."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from stoker.core.backend import Handle
from stoker.core.engine import EngineRequest, Outcome
from stoker.core.events import Timings
from stoker.engine.continuation import Continuation
from stoker.engine.disk_cache import Segment
from stoker.engine.drafter import Drafter
from stoker.engine.tokens import Tokens

_LIKELY = 0.9


@dataclass(eq=False, slots=True)
class Sequence:
    """It has tokens it knows and tokens it has computed, and a step works on the gap.

    Long prompts, cache hits, parking and forced tokens only change the size of that gap.
    """

    job: EngineRequest
    reply: Continuation
    arrived: float
    drafter: Drafter = field(default_factory=Drafter)

    handle: Handle | None = None
    computed: int = 0
    leader: "Sequence | None" = None
    """A running sequence with the same first `shared` tokens, which this one waits to fork."""
    shared: int = 0
    saved: deque[Segment] = field(default_factory=deque)
    """What can be read from disk instead of being computed."""

    began: float | None = None
    """When it first computed a token itself. What it held by then came from a cache."""
    first_token: float | None = None
    cached: int = 0
    diverged_at: int | None = None
    drafted: int = 0
    accepted: int = 0

    @property
    def tokens(self) -> Tokens:
        return self.reply.tokens

    @property
    def gap(self) -> int:
        return len(self.tokens) - self.computed

    @property
    def uncached(self) -> int:
        """The tokens that no cache supplied."""
        return len(self.tokens) - (self.computed if self.began is None else self.cached)

    @property
    def replying(self) -> bool:
        """Whether someone is receiving its tokens, and so would notice a slow step."""
        return self.first_token is not None and self.computed >= len(self.job.prompt)

    @property
    def first_wanted_row(self) -> int:
        """The first position whose logits are still needed. No cache can stand in from here on."""
        scored = len(self.reply.prompt_logprobs)
        if self.job.score_prompt and scored < len(self.job.prompt):
            return scored - 1
        return len(self.tokens) - 1

    def guess(self) -> Iterable[tuple[int, float]]:
        """The next tokens, each with the chance that the guess is right up to and including it."""
        if likely := self.reply.likely():
            return [(token, _LIKELY) for token in likely]
        return self.drafter.guess(self.tokens)

    def outcome(self, now: float) -> Outcome | None:
        if self.reply.reason is None or self.began is None or self.first_token is None:
            return None
        timings = Timings(
            queue_seconds=self.began - self.arrived,
            prompt_seconds=self.first_token - self.began,
            generation_seconds=now - self.first_token,
            drafted_tokens=self.drafted,
            accepted_tokens=self.accepted,
            diverged_at=self.diverged_at,
        )
        return Outcome(
            self.reply.reason,
            self.reply.stop_string,
            self.reply.generated,
            self.cached,
            timings,
            self.reply.failure,
        )

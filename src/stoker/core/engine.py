"""What the engine is asked to do, and what it answers. Plain data, as it crosses a pipe."""

from dataclasses import dataclass, field
from typing import Literal

from stoker.core.errors import StokerError
from stoker.core.events import Timings, TokenLogprob
from stoker.core.images import MediaSpan
from stoker.core.requests import LineLimits
from stoker.core.sampling import Sampling


@dataclass(frozen=True, slots=True)
class ThinkingBudget:
    """Caps reasoning: after `opening` and so many tokens with no `closing`, `ending` is forced."""

    tokens: int
    opening: str
    """Empty if the prompt has opened the reasoning."""
    closing: str
    ending: str
    """`closing`, with the whitespace that leads the model on to its answer."""


@dataclass(frozen=True, slots=True)
class GrammarSpec:
    """What a reply must look like."""

    grammar: str
    """In any form that llguidance reads."""
    budget: ThinkingBudget | None = None
    triggers: tuple[str, ...] = ()
    """Texts that the mask must not make likelier, where the grammar allows anything else."""


@dataclass(frozen=True, slots=True)
class EngineRequest:
    """One continuation of one prompt. A request with several choices makes several."""

    id: int
    prompt: tuple[int, ...]
    max_tokens: int
    sampling: Sampling = field(default_factory=Sampling)
    choice: int = 0
    """Gives each choice of a seeded request its own random stream."""
    end_tokens: frozenset[int] = frozenset()
    stop: tuple[str, ...] = ()
    logprobs: int | None = None
    score_prompt: bool = False
    checkpoints: tuple[int, ...] = ()
    """Turn boundaries in the prompt, for a back end that resumes only from checkpoints."""
    cache_salt: str = ""
    adapter: str = ""
    """The key that the back end gave a LoRA adapter: a hash of its content. Empty for none."""
    media: tuple[MediaSpan, ...] = ()
    """In order. This and the adapter are part of the cache key, like the salt."""
    grammar_spec: GrammarSpec | None = None
    owner: str = ""
    """Stands for its API key, or with no keys for its HTTP request. Owners get equal shares."""
    line_limits: LineLimits | None = None
    low_priority: bool = False
    """It gets no tokens while any ordinary request is waiting or running."""


@dataclass(frozen=True, slots=True)
class Piece:
    """A token and the text it completes, which is empty in the middle of a character."""

    token: int
    text: str
    control: bool = False
    """True for a control token itself, never for its spelling in ordinary tokens."""
    logprob: TokenLogprob | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    reason: Literal["stop", "length"]
    stop_string: str | None
    generated_tokens: int
    cached_tokens: int
    timings: Timings
    failure: StokerError | None = None
    """Why it could not go on. Such a reply must not pass for a finished one."""


@dataclass(frozen=True, slots=True)
class EngineOutput:
    """What one step added to a request. The last one has an outcome."""

    request_id: int
    pieces: tuple[Piece, ...] = ()
    prompt_logprobs: tuple[TokenLogprob, ...] = ()
    """The whole prompt's, in the first output of a request that scores it."""
    outcome: Outcome | None = None


@dataclass(frozen=True, slots=True)
class EngineStats:
    running: int = 0
    """This, `waiting`, `prompt_tokens_left` and `preemptions` leave out low-priority requests."""
    waiting: int = 0
    kv_tokens_used: int = 0
    kv_tokens_total: int = 0
    prompt_tokens_left: int = 0
    """Of running requests that have yet to begin their reply."""
    prompt_tokens_computed: int = 0
    """This and the rest count up from when the model was loaded."""
    prompt_tokens_reused: int = 0
    tokens_generated: int = 0
    preemptions: int = 0


@dataclass(frozen=True, slots=True)
class StepResult:
    outputs: list[EngineOutput]
    admitted: list[int]
    """The requests that left the queue."""

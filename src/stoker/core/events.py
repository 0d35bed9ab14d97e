"""The one stream that feeds every dialect.

A generation is `Started`; then for each choice, interleaved, any number of blocks (`BlockOpened`,
`Delta`s, `BlockClosed`) and one `ChoiceFinished`; then `Finished`. `Failed` may cut it short at any
point. Either way there is exactly one final event.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from stoker.core.errors import StokerError
from stoker.core.sampling import Sampling

FinishReason: TypeAlias = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True, slots=True)
class TokenLogprob:
    token: bytes
    logprob: float | None
    """None for the first token of a prompt, which nothing predicts."""
    alternatives: tuple[tuple[bytes, float], ...] = ()


@dataclass(frozen=True, slots=True)
class Block:
    kind: Literal["text", "reasoning", "tool_call"]
    call_id: str = ""
    name: str = ""


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0
    reasoning_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Timings:
    queue_seconds: float = 0.0
    prompt_seconds: float = 0.0
    generation_seconds: float = 0.0
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    diverged_at: int | None = None
    """Where the prompt left the closest cached one; None if it extended or repeated that one."""


@dataclass(frozen=True, slots=True)
class Started:
    model: str
    prompt_tokens: int
    sampling: Sampling = field(default_factory=Sampling)
    """As it is used: the request's choices over the model's defaults."""
    load_seconds: float = field(default=0.0, compare=False)
    """How long it waited for the model to load."""
    messages_left_out: int = 0
    """The oldest, system ones aside, if the request allows truncation."""


@dataclass(frozen=True, slots=True)
class BlockOpened:
    choice: int
    block: Block


@dataclass(frozen=True, slots=True)
class Delta:
    """More of the open block: text, reasoning, or a call's JSON arguments."""

    choice: int
    text: str
    logprobs: tuple[TokenLogprob, ...] = ()


@dataclass(frozen=True, slots=True)
class BlockClosed:
    choice: int


@dataclass(frozen=True, slots=True)
class ChoiceFinished:
    choice: int
    reason: FinishReason
    stop_string: str | None = None


@dataclass(frozen=True, slots=True)
class Finished:
    usage: Usage
    timings: Timings
    at: float = field(default_factory=time.time, compare=False)


@dataclass(frozen=True, slots=True)
class Failed:
    error: StokerError


Event: TypeAlias = Started | BlockOpened | Delta | BlockClosed | ChoiceFinished | Finished | Failed


@dataclass(slots=True)
class Choice:
    blocks: list[tuple[Block, str]] = field(default_factory=list)
    block_logprobs: list[list[TokenLogprob]] = field(default_factory=list)
    reason: FinishReason = "stop"
    stop_string: str | None = None

    @property
    def logprobs(self) -> list[TokenLogprob]:
        return [each for block in self.block_logprobs for each in block]

    def joined(self, kind: Literal["text", "reasoning"]) -> str:
        return "".join(text for block, text in self.blocks if block.kind == kind)


@dataclass(frozen=True, slots=True)
class Reply:
    started: Started
    choices: list[Choice]
    finished: Finished

    @property
    def model(self) -> str:
        return self.started.model

    @property
    def usage(self) -> Usage:
        return self.finished.usage

    @property
    def timings(self) -> Timings:
        return self.finished.timings


def fold(events: Iterable[Event]) -> Reply:
    """A whole reply is the same stream, folded. Raises the error of one that failed."""
    started = Started("", 0)
    choices: defaultdict[int, Choice] = defaultdict(Choice)
    open_blocks: dict[int, tuple[Block, list[str]]] = {}
    for event in events:
        match event:
            case Started():
                started = event
            case BlockOpened(index, block):
                open_blocks[index] = block, []
                choices[index].block_logprobs.append([])
            case Delta(index, text, logprobs):
                open_blocks[index][1].append(text)
                choices[index].block_logprobs[-1] += logprobs
            case BlockClosed(index):
                block, texts = open_blocks.pop(index)
                choices[index].blocks.append((block, "".join(texts)))
            case ChoiceFinished(index, reason, stop_string):
                choices[index].reason, choices[index].stop_string = reason, stop_string
            case Finished():
                return Reply(started, [choices[index] for index in sorted(choices)], event)
            case Failed(error):
                raise error
    raise ValueError("the stream has no final event")

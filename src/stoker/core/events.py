"""The one stream that feeds every dialect.

A generation is `Started`; then for each choice, interleaved, any number of blocks (`BlockOpened`,
`Delta`s, `BlockClosed`) and one `ChoiceFinished`; then `Finished`. `Failed` may cut it short at any
point. Either way there is exactly one final event.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from stoker.core.errors import StokerError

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
    model: str
    choices: list[Choice]
    usage: Usage
    timings: Timings


def fold(events: Iterable[Event]) -> Reply:
    """A whole reply is the same stream, folded. Raises the error of one that failed."""
    model = ""
    choices: defaultdict[int, Choice] = defaultdict(Choice)
    open_blocks: dict[int, tuple[Block, list[str]]] = {}
    for event in events:
        match event:
            case Started():
                model = event.model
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
            case Finished(usage, timings):
                return Reply(model, [choices[index] for index in sorted(choices)], usage, timings)
            case Failed(error):
                raise error
    raise ValueError("the stream has no final event")

"""How to run a model whose state is one object a sequence, and what else that state allows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from stoker.backends.sequential.state import State
from stoker.core.backend import Logits


@dataclass(frozen=True, slots=True)
class Feed:
    state: State
    """Of the `past` tokens; None if there are none. A step may change it."""
    past: int
    tokens: list[int]
    rows: int


Step: TypeAlias = Callable[[Feed], tuple[Logits, State]]
"""The logits end with the wanted rows. Any before them are dropped."""
BatchStep: TypeAlias = Callable[[Sequence[Feed]], Logits]
"""One token each for sequences that have a past. It changes their states and gives a row each."""


class Splicer(Protocol):
    """For state that is kept token by token. A result may share memory with the arguments."""

    def cut(self, state: State, start: int, end: int) -> State: ...

    def join(self, first: State, second: State) -> State: ...


@dataclass(frozen=True, slots=True)
class ModelRunner:
    step: Step
    batch_step: BatchStep | None = None
    splicer: Splicer | None = None
    takes_chunks: bool = True
    """Whether `step` computes several tokens on top of a state in one pass."""


def last_rows(logits: Logits, rows: int) -> Logits:
    return logits[len(logits) - rows :]


def token_by_token(step: Step) -> Step:
    """For a model that reads several tokens correctly only at the start of a sequence."""

    def careful_step(feed: Feed) -> tuple[Logits, State]:
        if not feed.past:
            return step(feed)
        state, wanted = feed.state, []
        for index, token in enumerate(feed.tokens):
            rows = int(index >= len(feed.tokens) - feed.rows)
            logits, state = step(Feed(state, feed.past + index, [token], rows))
            if rows:
                wanted.append(last_rows(logits, 1))
        return np.concatenate(wanted) if wanted else logits, state

    return careful_step


def recomputing(forward: Callable[[list[int], int], Logits]) -> ModelRunner:
    """For a model with no state. The tokens stand in for it, and are read anew for each row."""

    def step(feed: Feed) -> tuple[Logits, State]:
        tokens = np.concatenate([feed.state, feed.tokens]) if feed.past else np.array(feed.tokens)
        if not feed.rows:
            return np.empty((0, 0), np.float32), tokens
        return forward(tokens.tolist(), feed.rows), tokens

    return ModelRunner(step, splicer=_TokenSplicer())


class _TokenSplicer:
    def cut(self, state: State, start: int, end: int) -> State:
        return state[start:end]

    def join(self, first: State, second: State) -> State:
        return np.concatenate([first, second])

"""From the engine's updates to the blocks of one choice."""

from collections.abc import Iterator
from typing import Protocol

from stoker.core.engine import EngineOutput
from stoker.core.events import (
    Block,
    BlockClosed,
    BlockOpened,
    ChoiceFinished,
    Delta,
    Event,
    TokenLogprob,
)


class ReplyParser(Protocol):
    reasoning_tokens: int

    def feed(self, update: EngineOutput) -> Iterator[Event]:
        """On the update with an outcome, closes its block and ends with `ChoiceFinished`."""


class PlainReply:
    """One block of text, in which control tokens are not shown."""

    reasoning_tokens = 0

    def __init__(self, choice: int) -> None:
        self._choice = choice
        self._open = False

    def feed(self, update: EngineOutput) -> Iterator[Event]:
        for piece in update.pieces:
            yield from self._write(
                "" if piece.control else piece.text, (piece.logprob,) if piece.logprob else ()
            )
        if update.outcome:
            if self._open:
                yield BlockClosed(self._choice)
            yield ChoiceFinished(self._choice, update.outcome.reason, update.outcome.stop_string)

    def _write(self, text: str, logprobs: tuple[TokenLogprob, ...]) -> Iterator[Event]:
        if text or logprobs:
            if not self._open:
                self._open = True
                yield BlockOpened(self._choice, Block("text"))
            yield Delta(self._choice, text, logprobs)


class EchoingReply(PlainReply):
    """The prompt, then the reply."""

    def __init__(self, choice: int, prompt: str) -> None:
        super().__init__(choice)
        self._unsent: str | None = prompt

    def feed(self, update: EngineOutput) -> Iterator[Event]:
        if self._unsent is not None:
            yield from self._write(self._unsent, update.prompt_logprobs)
            self._unsent = None
        yield from super().feed(update)

"""From the engine's outputs to the blocks of one choice."""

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

    def feed(self, output: EngineOutput) -> Iterator[Event]:
        """On the output with an outcome, closes its block and ends with `ChoiceFinished`."""


class PlainReply:
    """One block of text, in which control tokens are not shown."""

    reasoning_tokens = 0

    def __init__(self, choice: int) -> None:
        self._choice = choice
        self._open = False

    def feed(self, output: EngineOutput) -> Iterator[Event]:
        for piece in output.pieces:
            yield from self._write(
                "" if piece.control else piece.text, (piece.logprob,) if piece.logprob else ()
            )
        if output.outcome:
            if self._open:
                yield BlockClosed(self._choice)
            yield ChoiceFinished(self._choice, output.outcome.reason, output.outcome.stop_string)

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

    def feed(self, output: EngineOutput) -> Iterator[Event]:
        if self._unsent is not None:
            yield from self._write(self._unsent, output.prompt_logprobs)
            self._unsent = None
        yield from super().feed(output)

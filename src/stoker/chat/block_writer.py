"""Writes one choice's events, without the whitespace that only separates its blocks."""

import secrets
from typing import Literal

from stoker.core.events import Block, BlockClosed, BlockOpened, Delta, Event, TokenLogprob


class BlockWriter:
    def __init__(self, choice: int, *, mid_thought: bool) -> None:
        self.logprobs: list[TokenLogprob] = []
        """Of tokens read since the last delta. They leave with the next."""
        self.calls = 0
        self.in_call = False
        """Whether a call has begun whose arguments are not whole."""
        self.in_reasoning = False
        self._choice = choice
        self._mid_thought = mid_thought
        self._events: list[Event] = []
        self._open: Block | None = None
        self._space = ""

    def text(self, text: str) -> None:
        self._prose("text", text)

    def reasoning(self, text: str) -> None:
        started = self._mid_thought or (self._open is not None and self._open.kind == "reasoning")
        self._prose("reasoning", text if started else text.lstrip())

    def end_reasoning(self) -> None:
        self.in_reasoning, self._space = False, ""

    def begin_call(self, name: str) -> None:
        self._begin(Block("tool_call", f"call_{secrets.token_hex(12)}", name))
        self.calls += 1
        self.in_call, self._space = True, ""

    def arguments(self, text: str) -> None:
        self._delta(text)

    def end_call(self) -> None:
        self.in_call = False

    def close(self) -> None:
        if self._space and not self.in_reasoning:
            self._write("text", "")
        if self.logprobs:
            if not self._open:
                self._begin(Block("text"))
            self._delta("")
        if self._open:
            self._events.append(BlockClosed(self._choice))

    def take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _prose(self, kind: Literal["text", "reasoning"], text: str) -> None:
        """Holds back whitespace at the end, until it is known that more prose follows."""
        if words := text.rstrip():
            self._write(kind, words)
        self._space += text[len(words) :]

    def _write(self, kind: Literal["text", "reasoning"], text: str) -> None:
        if not self._open or self._open.kind != kind:
            self._begin(Block(kind))
        self._delta(self._space + text)
        self._space = ""

    def _begin(self, block: Block) -> None:
        if self._open:
            self._events.append(BlockClosed(self._choice))
        self._open = block
        self._events.append(BlockOpened(self._choice, block))

    def _delta(self, text: str) -> None:
        logprobs, self.logprobs = tuple(self.logprobs), []
        if self._events and isinstance(last := self._events[-1], Delta):
            self._events[-1] = Delta(self._choice, last.text + text, last.logprobs + logprobs)
        else:
            self._events.append(Delta(self._choice, text, logprobs))

"""From the engine's outputs to one choice's reasoning, answer and tool calls."""

from collections.abc import Iterator
from contextlib import suppress

from stoker.chat.block_writer import BlockWriter
from stoker.chat.expectation import Expectation
from stoker.chat.markers import as_text
from stoker.chat.reader import EndOfReply, Reader, Reading
from stoker.core.engine import EngineOutput, Outcome
from stoker.core.events import ChoiceFinished, Event, FinishReason


class ChatReply:
    def __init__(self, choice: int, expectation: Expectation) -> None:
        self.reasoning_tokens = 0
        self._choice = choice
        self._expectation = expectation
        self._reader = Reader(expectation.markers)
        self._blocks = BlockWriter(choice, mid_thought=expectation.mid_thought)
        self._tokens = 0
        self._reading = self._read()

    def feed(self, output: EngineOutput) -> Iterator[Event]:
        for piece in output.pieces:
            self._tokens += 1
            self._reader.unread += as_text(piece.token) if piece.control else piece.text
            if piece.logprob:
                self._blocks.logprobs.append(piece.logprob)
            next(self._reading, None)
        if output.outcome:
            self._reader.ended = True
            next(self._reading, None)
            self._blocks.close()
        yield from self._blocks.take_events()
        if outcome := output.outcome:
            yield ChoiceFinished(self._choice, self._reason(outcome), outcome.stop_string)

    def _reason(self, outcome: Outcome) -> FinishReason:
        called = self._blocks.calls and not self._blocks.in_call
        return "tool_calls" if called and outcome.reason == "stop" else outcome.reason

    def _read(self) -> Reading[None]:
        expected = self._expectation
        with suppress(EndOfReply):
            thought = yield from self._read_reasoning()
            if thought or expected.stage == "before_answer":
                yield from self._reader.skip("\n")
            if expected.call_format.frames_answers or (thought and not expected.policy.formatted):
                yield from expected.call_format.read_frame(
                    self._reader, self._blocks, expected.policy
                )
            yield from expected.call_format.read(self._reader, self._blocks, expected.policy)

    def _read_reasoning(self) -> Reading[bool]:
        thinking, stage = self._expectation.thinking, self._expectation.stage
        if not (thinking and self._expectation.may_reason):
            return False
        if stage == "before_reasoning":
            space = yield from self._reader.skip(" \n")
            if not (yield from self._reader.take(thinking.opening.lstrip())):
                self._reader.put_back(space)
                return False
        self._blocks.in_reasoning = True
        try:
            yield from self._reader.until(thinking.closing, write=self._blocks.reasoning)
        finally:
            self.reasoning_tokens = self._tokens
        self._blocks.end_reasoning()
        return True

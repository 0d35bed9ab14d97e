"""The windows of all waiting requests, one at a time.

Invariants:
- A request has one window here at the most, and its next goes to the back. So requests take turns,
  as their owners do, and a dictation never waits for the whole of a long recording.
- A step is a layer of the encoder or a token, and a window may be cancelled after any step.
"""

from collections.abc import Generator
from dataclasses import dataclass

from stoker.core.errors import StokerError
from stoker.core.fairness import RequestQueue
from stoker.core.speech import Passage, SpeechModel, SpeechTokens, Window
from stoker.core.tokenizer import Tokenizer
from stoker.engine.speech.window import WindowDecoder


@dataclass(eq=False, slots=True)
class _Request:
    id: int
    owner: str
    steps: Generator[None, None, Passage]


class Transcriber:
    def __init__(self, model: SpeechModel, tokenizer: Tokenizer, tokens: SpeechTokens) -> None:
        self._model, self._tokenizer, self._tokens = model, tokenizer, tokens
        self._requests: dict[int, _Request] = {}
        self._queue: RequestQueue[_Request] = RequestQueue()
        self._running: _Request | None = None
        """The model holds its window. It stays in the queue until it is over."""

    @property
    def idle(self) -> bool:
        return not self._requests

    def submit(self, request_id: int, window: Window) -> None:
        steps = WindowDecoder(self._model, self._tokenizer, self._tokens, window).run()
        request = self._requests[request_id] = _Request(request_id, window.owner, steps)
        self._queue.append(request)

    def cancel(self, request_id: int) -> None:
        if request := self._requests.pop(request_id, None):
            self._queue.remove(request)
            if request is self._running:
                self._running = None

    def step(self) -> dict[int, Passage | StokerError]:
        """Returns the result of any window that it finishes."""
        if self.idle:
            return {}
        request = self._running = self._running or self._queue.peek()
        try:
            next(request.steps)
        except StopIteration as stop:
            result: Passage | StokerError = stop.value
        except StokerError as error:
            result = error
        else:
            return {}
        self.cancel(request.id)
        return {request.id: result}

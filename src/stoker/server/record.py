"""What is known about one request, filled in as it goes. Logs, metrics and traces all read it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from starlette.types import Scope

from stoker.core.encoder import EmbeddingRequest, RerankRequest
from stoker.core.errors import StokerError
from stoker.core.events import ChoiceFinished, Delta, Event, Failed, Finished, Started
from stoker.core.requests import ChatRequest, CompletionRequest
from stoker.core.speech import TranscriptionRequest
from stoker.server.keys import Caller

Wanted: TypeAlias = (
    ChatRequest | CompletionRequest | EmbeddingRequest | RerankRequest | TranscriptionRequest
)

RECORD_KEY = "stoker.record"


@dataclass(slots=True)
class Record:
    """Its times are `time.perf_counter`'s."""

    id: str
    on_pause: Callable[[str, float], None]
    """Told the model and the seconds between one piece of the first choice and the next."""
    reply: dict[int, list[str]] | None
    """Each choice's text. None unless the operator has asked for content."""
    began: float = field(default_factory=time.perf_counter)
    caller: Caller = field(default_factory=Caller)
    size: int = 0
    """The bytes of its body, with an estimate for any stored items that it refers to."""
    wanted: Wanted | None = None
    status: int | None = None
    model: str | None = None
    ignored: str = ""
    reasons: dict[int, str] = field(default_factory=dict)
    finished: Finished | None = None
    error: StokerError | None = None
    admitted_at: float | None = None
    first_piece_at: float | None = None
    finished_at: float | None = None
    _last_piece_at: float | None = None

    @property
    def hung_up(self) -> bool:
        if self.finished or self.error:
            return False
        return self.model is not None or self.status in (None, 499)

    def observe(self, event: Event) -> None:
        match event:
            case Delta():
                self._note_piece(event)
            case Started():
                self.model, self.admitted_at = event.model, time.perf_counter()
            case ChoiceFinished():
                self.reasons[event.choice] = event.reason
            case Finished():
                self.finished, self.finished_at = event, time.perf_counter()
            case Failed():
                self.error = event.error

    def _note_piece(self, delta: Delta) -> None:
        now = time.perf_counter()
        self.first_piece_at = self.first_piece_at or now
        if delta.choice == 0:
            if self.model and self._last_piece_at:
                self.on_pause(self.model, now - self._last_piece_at)
            self._last_piece_at = now
        if self.reply is not None:
            self.reply.setdefault(delta.choice, []).append(delta.text)


def record_of(scope: Scope) -> Record:
    record: Record = scope[RECORD_KEY]
    return record

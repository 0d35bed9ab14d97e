"""Sends requests to one worker, and routes its outputs to their inboxes.

Invariants:
- A request is open from when it is sent until its last output, its cancellation or its failure.
- Outputs of a request that is not open are dropped.
- Delivery never waits. A reader that falls far behind gets an error, and its request is cancelled.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stoker.core.encoder import EncoderOutput, Text, Vectors
from stoker.core.engine import EngineOutput, EngineRequest, EngineStats
from stoker.core.errors import ClientTooSlowError, StokerError
from stoker.core.speech import Passage, Window
from stoker.runtime.inbox import Inbox
from stoker.runtime.messages import (
    Cancel,
    Encode,
    Encoded,
    Refused,
    Stepped,
    Submit,
    Transcribe,
    Transcribed,
)

_MOST_UNREAD = 10_000


class Router:
    def __init__(self, send: Callable[[Submit | Encode | Transcribe | Cancel], None]) -> None:
        """`send` raises if the worker can take no new request."""
        self._send = send
        self._inboxes: dict[int, Inbox[Any]] = {}
        self._low_priority: dict[int, str] = {}
        """The adapter of each open request that has low priority."""
        self._own_ids = itertools.count()
        self.stats = EngineStats()
        """As of the worker's last step."""
        self.on_activity: Callable[[], None] = lambda: None
        """Called when `busy` or `has_ordinary_work` changes."""

    @property
    def busy(self) -> bool:
        return bool(self._inboxes)

    @property
    def has_ordinary_work(self) -> bool:
        return len(self._inboxes) > len(self._low_priority)

    @property
    def running(self) -> int:
        """Admitted ordinary API requests, however many engine requests each has."""
        inboxes = {inbox for each, inbox in self._inboxes.items() if each not in self._low_priority}
        return sum(inbox.admitted.is_set() for inbox in inboxes)

    def submit(self, requests: Sequence[EngineRequest]) -> Inbox[EngineOutput]:
        """They are the choices of one API request, and share an inbox."""
        self._send(Submit(tuple(requests)))
        ids, first = [request.id for request in requests], requests[0]
        return self._open(ids, low_priority=first.low_priority, adapter=first.adapter)

    def cancel(self, inbox: Inbox[Any]) -> None:
        if unfinished := tuple(each for each, held in self._inboxes.items() if held is inbox):
            self._send(Cancel(unfinished))
            for request_id in unfinished:
                self._close(request_id)

    def give_way(self, error: Callable[[], StokerError], adapter: str | None = None) -> None:
        """Ends the low-priority requests: all, or those that use this adapter."""
        ids = (each for each, own in self._low_priority.items() if adapter in (None, own))
        for inbox in dict.fromkeys(self._inboxes[each] for each in ids):
            inbox.deliver(error())
            self.cancel(inbox)

    async def encode(self, texts: list[Text], width: int, *, low_priority: bool = False) -> Vectors:
        """Cancelling it drops the texts that have not been computed."""
        vectors = np.empty((len(texts), width), np.float32)
        request_id = next(self._own_ids)
        self._send(Encode(request_id, texts, low_priority))
        inbox: Inbox[EncoderOutput] = self._open([request_id], low_priority=low_priority)
        try:
            while isinstance(output := await inbox.get(), EncoderOutput):
                vectors[output.indices] = output.vectors
                if output.last:
                    return vectors
            raise output
        finally:
            self.cancel(inbox)

    async def transcribe(self, window: Window) -> Passage:
        """Cancelling it drops what is left of the window."""
        request_id = next(self._own_ids)
        self._send(Transcribe(request_id, window))
        inbox: Inbox[Passage] = self._open([request_id])
        try:
            if isinstance(result := await inbox.get(), StokerError):
                raise result
            return result
        finally:
            self.cancel(inbox)

    def route(self, report: Stepped | Encoded | Transcribed | Refused) -> None:
        match report:
            case Stepped(outputs, stats, admitted):
                self.stats = stats
                for inbox in filter(None, map(self._inboxes.get, admitted)):
                    inbox.admitted.set()
                for output in outputs:
                    self._deliver(output.request_id, output, last=output.outcome is not None)
            case Encoded(batch, stats):
                self.stats = stats
                for part in batch:
                    self._deliver(part.request_id, part, last=part.last)
            case Transcribed(results):
                for request_id, result in results.items():
                    self._deliver(request_id, result, last=True)
            case Refused(request_id, error):
                self._deliver(request_id, error, last=True)

    def fail_all(self, error: Callable[[], StokerError]) -> None:
        for inbox in set(self._inboxes.values()):
            inbox.deliver(error())
        self._inboxes.clear()
        self._low_priority.clear()
        self.on_activity()

    def _open(
        self, request_ids: list[int], *, low_priority: bool = False, adapter: str = ""
    ) -> Inbox[Any]:
        inbox: Inbox[Any] = Inbox()
        if not (self.busy if low_priority else self.has_ordinary_work):
            inbox.admitted.set()  # Nothing is ahead of it.
            self.on_activity()
        self._inboxes.update(dict.fromkeys(request_ids, inbox))
        if low_priority:
            self._low_priority.update(dict.fromkeys(request_ids, adapter))
        return inbox

    def _close(self, request_id: int) -> None:
        del self._inboxes[request_id]
        low_priority = self._low_priority.pop(request_id, None) is not None
        if not (self.busy if low_priority else self.has_ordinary_work):
            self.on_activity()

    def _deliver(
        self,
        request_id: int,
        output: EngineOutput | EncoderOutput | Passage | StokerError,
        *,
        last: bool,
    ) -> None:
        if inbox := self._inboxes.get(request_id):
            inbox.deliver(output)
            if last:
                self._close(request_id)
            elif inbox.qsize() > _MOST_UNREAD:
                inbox.deliver(ClientTooSlowError())
                self.cancel(inbox)

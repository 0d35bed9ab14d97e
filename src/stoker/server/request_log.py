"""One log line for each request. It never holds a prompt or a reply."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import quote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stoker.core.errors import StokerError
from stoker.core.events import Event, Failed, Finished, Started

log = logging.getLogger("stoker.requests")

_KEY = "stoker.record"


@dataclass(slots=True)
class Record:
    """What is known about one request, filled in as it goes."""

    began: float = field(default_factory=time.perf_counter)
    status: int | None = None
    model: str | None = None
    ignored: str = ""
    finished: Finished | None = None
    error: StokerError | None = None

    def observe(self, event: Event) -> None:
        match event:
            case Started():
                self.model = event.model
            case Finished():
                self.finished = event
            case Failed():
                self.error = event.error


def record_of(scope: Scope) -> Record:
    record: Record = scope.setdefault(_KEY, Record())
    return record


class RequestLog:
    """Plain ASGI, because Starlette's `BaseHTTPMiddleware` would hide disconnects."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        record = record_of(scope)

        async def noting_status(message: Message) -> None:
            if message["type"] == "http.response.start":
                record.status = message["status"]
            await send(message)

        try:
            await self._app(scope, receive, noting_status)
        finally:
            routine = scope["method"] == "GET" and not record.error
            level = logging.DEBUG if routine else logging.INFO
            log.log(
                level,
                "%s %s %s",
                scope["method"],
                quote(scope["path"][:200]),
                ", ".join(_facts(record)),
            )


def _facts(record: Record) -> Iterator[str]:
    yield f"{record.status or 'no reply'} in {time.perf_counter() - record.began:.2f} s"
    if record.model:
        yield record.model
    if record.finished:
        usage, timings = record.finished.usage, record.finished.timings
        diverged = (
            "" if timings.diverged_at is None else f", diverged at token {timings.diverged_at}"
        )
        reuse = f"{usage.cached_tokens} reused{diverged}"
        yield f"prompt {usage.prompt_tokens} tokens ({reuse}) in {timings.prompt_seconds:.2f} s"
        if usage.completion_tokens:
            yield f"reply {usage.completion_tokens} tokens in {timings.generation_seconds:.2f} s"
        if timings.drafted_tokens:
            yield f"{timings.accepted_tokens} of {timings.drafted_tokens} drafts accepted"
    elif record.error:
        yield record.error.code
    elif record.model:
        yield "the client hung up"
    if record.ignored:
        yield f"ignored: {record.ignored}"

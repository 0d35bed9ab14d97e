"""Gives each request an id and a record, and at its end a log line, its metrics and its spans."""

import logging
import re
import traceback
from collections.abc import Callable, Sequence

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stoker.dialects.wire import new_id
from stoker.server.observing.metrics import Metrics
from stoker.server.observing.request_log import log_request
from stoker.server.record import RECORD_KEY, Record

log = logging.getLogger(__name__)

_FIT_ID = re.compile(r"[\w.:=/+-]{1,128}", re.ASCII)


class Observer:
    """Plain ASGI, because Starlette's `BaseHTTPMiddleware` would hide disconnects."""

    def __init__(
        self,
        app: ASGIApp,
        metrics: Metrics,
        others: Sequence[Callable[[Scope, Record], None]],
        *,
        content: bool,
    ) -> None:
        self._app = app
        self._metrics = metrics
        self._reporters = (metrics.count, *others, log_request)
        self._content = content

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply: dict[int, list[str]] | None = {} if self._content else None
        record = scope[RECORD_KEY] = Record(_request_id(scope), self._metrics.note_pause, reply)

        async def stamped(message: Message) -> None:
            if message["type"] == "http.response.start":
                record.status, value = message["status"], record.id.encode()
                # OpenAI's clients read the first, and Anthropic's the second.
                ids = [(b"x-request-id", value), (b"request-id", value)]
                message["headers"] = [*message.get("headers", ()), *ids]
            await send(message)

        try:
            await self._app(scope, receive, stamped)
        except Exception as error:
            log_bug(f"Request {record.id}", error, content=self._content)
        finally:
            for report in self._reporters:
                report(scope, record)


def log_bug(what: str, error: Exception, *, content: bool = False) -> None:
    """An exception's own words may quote the prompt, so they are logged only with `content`."""
    name = repr(error) if content else type(error).__name__
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    log.error("%s failed with %s:\n%s", what, name, frames)


def _request_id(scope: Scope) -> str:
    """A gateway's own id is kept, so that one search finds the request in both logs."""
    given = Headers(scope=scope).get("x-request-id", "")
    return given if _FIT_ID.fullmatch(given) else new_id("req_")

"""Uvicorn's HTTP/1 connection, with what it lacks.

It limits only the time between requests, and not the size of their heads. It drops the body of a
request that offers an upgrade, and it sends chunks to HTTP/1.0 clients, which do not know them.
"""

import asyncio
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

PATIENCE_SECONDS = 60.0
_LONGEST_HEAD = 64 * 1024


class Connection(HttpToolsProtocol):
    """Drops a client that has stopped reading its reply or sending its request."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.parser = _Parser(self)
        self._head_bytes: int | None = None
        self._awaiting_request = True
        self._heard = False
        self._unsent = 0
        self._timer = self.loop.call_later(PATIENCE_SECONDS, self._check)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._heard = True
        super().data_received(data)
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > _LONGEST_HEAD:
                self.send_400_response(f"The URL and headers are over {_LONGEST_HEAD} bytes.")

    def on_message_begin(self) -> None:
        self._head_bytes, self._awaiting_request = 0, True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        if not self.offers_upgrade:
            super().on_headers_complete()
            if self.scope["http_version"] == "1.0":
                _send_unchunked(self.cycle)

    def on_message_complete(self) -> None:
        if not self.offers_upgrade:
            self._awaiting_request = False
            super().on_message_complete()

    @property
    def offers_upgrade(self) -> bool:
        return any(name == b"upgrade" for name, _ in self.headers) and self.parser.should_upgrade()

    def decline_upgrade(self, rest: bytes) -> None:
        """Reads the request anew without its offer. Java and curl make one, for HTTP/2."""
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = _Parser(self)
        self.parser.feed_data(b"\r\n".join([*lines, b"", rest]))

    def resume_writing(self) -> None:
        self._unsent = 0
        super().resume_writing()

    def _check(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        silent = self._awaiting_request and not (self._heard or self.flow.read_paused)
        if silent or 0 < unsent == self._unsent:
            self.transport.abort()
        else:
            self._heard, self._unsent = False, unsent
            self._timer = self.loop.call_later(PATIENCE_SECONDS, self._check)


class _Parser(httptools.HttpRequestParser):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        # As uvicorn has it: what follows a last request must not cost that request its reply.
        self.set_dangerous_leniencies(lenient_data_after_close=True)
        self._connection = connection

    def feed_data(self, data: Any) -> None:
        try:
            super().feed_data(data)
        except httptools.HttpParserUpgrade as stop:
            if not self._connection.offers_upgrade:
                raise
            self._connection.decline_upgrade(data[stop.args[0] :])


def _send_unchunked(cycle: RequestResponseCycle) -> None:
    """The body ends when the connection does, which for HTTP/1.0 is after each reply."""
    send = cycle.send

    async def unchunked(message: Any) -> None:
        cycle.chunked_encoding = False
        cycle.expected_content_length = len(message.get("body", b""))
        await send(message)

    cycle.send = unchunked  # type: ignore[method-assign]

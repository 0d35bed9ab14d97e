"""Drops connections whose client has stopped reading its reply or sending its request."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

PATIENCE_SECONDS = 60.0
_LONGEST_HEAD = 64 * 1024


class Connection(HttpToolsProtocol):
    """Uvicorn limits only the time between requests, and not the size of their heads."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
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
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._awaiting_request = False
        super().on_message_complete()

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

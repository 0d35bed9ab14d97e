"""Sending a generation, whole or streamed, for as long as the client is there."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from itertools import islice
from typing import Any
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from stoker.core.abandonment import stop_if_abandoned
from stoker.core.errors import StokerError
from stoker.core.events import Delta, Event, Failed, Finished, Reply, fold
from stoker.dialects.wire import Responder, Streamer, encode_json, respelled
from stoker.runtime.generation import Generation
from stoker.runtime.offload import SizeTiers
from stoker.runtime.transcription import Transcription
from stoker.server.record import Record, record_of
from stoker.server.waiting import until_disconnect

KEEP_ALIVE_SECONDS = 15.0
_LONGEST_HEADER = 2000
_BYTES_EACH = 50
"""About what an event or a logprob comes to in a reply."""
_QUICK_BYTES = 100_000
_MOST_NUMBERS_AT_ONCE = 50_000
_WRITERS = SizeTiers()
"""Apart from those of requests, so that a finished reply never waits for a tokeniser."""
_EVENT_STREAM = "text/event-stream; charset=utf-8"
_STREAM_HEADERS = {
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # Or nginx would hold tokens back.
}


def json_response(
    body: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(encode_json(body), status, headers, "application/json")


def vectors_response(pieces: Iterator[bytes], numbers: int, headers: Mapping[str, str]) -> Response:
    async def yielding() -> AsyncGenerator[bytes]:
        """Writing a large reply must not hold up other clients' tokens."""
        for piece in pieces:
            yield piece
            await asyncio.sleep(0)

    if numbers <= _MOST_NUMBERS_AT_ONCE:
        return Response(b"".join(pieces), 200, headers, "application/json")
    return StreamingResponse(yielding(), 200, headers, "application/json")


def report_ignored(
    scope: Scope, names: Iterable[str], field_names: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Notes for the log what had no effect, and returns the header that tells the client."""
    distinct = islice(dict.fromkeys(names), _LONGEST_HEADER)  # No more could fit.
    spelled = dict.fromkeys(respelled(name, field_names or {}) for name in distinct)
    text = ", ".join(quote(name[:100], safe="[]$/") for name in spelled)
    if len(text) > _LONGEST_HEADER:
        text = text[:_LONGEST_HEADER].rpartition(",")[0] + ", ..."
    record_of(scope).ignored = text
    return {"stoker-ignored": text} if text else {}


class ClosingStream(StreamingResponse):
    """Closes its generator as soon as the client hangs up, and so ends the work behind it."""

    def __init__(self, pieces: AsyncGenerator[bytes], kind: str, headers: dict[str, str]) -> None:
        super().__init__(pieces, 200, _STREAM_HEADERS | headers, kind)
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._pieces):
            try:
                await until_disconnect(receive, self.stream_response(send))
            except ClientDisconnect:
                pass
            except StokerError as error:  # The status has gone, so the body is left unfinished.
                record_of(scope).error = error


class StreamedResponse(Response):
    """No header is sent before the request is admitted, so a known error has a real status."""

    def __init__(
        self,
        admission: AbstractAsyncContextManager[Generation | Transcription],
        streamer: Streamer,
        stream_type: str = _EVENT_STREAM,
        field_names: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self._admission = admission
        self._streamer = streamer
        self._stream_headers = {"content-type": stream_type} | _STREAM_HEADERS
        self._field_names = field_names

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            await until_disconnect(receive, self._respond(scope, receive, send))

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        record = record_of(scope)
        async with self._admission as source:
            headers = self._stream_headers | report_ignored(
                scope, source.ignored, self._field_names
            )
            raw = [(name.encode(), value.encode()) for name, value in headers.items()]
            await send({"type": "http.response.start", "status": 200, "headers": raw})
            while not source.ended:
                frames = await self._next_frames(source, record)
                await send({"type": "http.response.body", "body": frames, "more_body": True})
            await send({"type": "http.response.body"})

    async def _next_frames(self, source: Generation | Transcription, record: Record) -> bytes:
        deadline = asyncio.get_running_loop().time() + KEEP_ALIVE_SECONDS
        frames = b""
        while not (frames or source.ended):
            try:
                async with asyncio.timeout_at(deadline):
                    events = await source.receive()
            except TimeoutError:
                return self._streamer.keep_alive()
            frames = await _write(await self._take(events, record), self._frames)
        return frames

    def _frames(self, events: list[Event]) -> bytes:
        return b"".join(frame for event in events for frame in self._streamer.stream(event))

    async def _take(self, events: list[Event], record: Record) -> list[Event]:
        for event in events:
            record.observe(event)
        return events


class GenerationResponse(StreamedResponse):
    """Streamed or whole."""

    def __init__(
        self,
        admission: AbstractAsyncContextManager[Generation],
        responder: Responder,
        *,
        stream: bool,
        stream_type: str = _EVENT_STREAM,
        field_names: Mapping[str, str] | None = None,
        keep: Callable[[Reply], Awaitable[None]] | None = None,
    ) -> None:
        """A client hears that its reply is finished only once `keep` has returned."""
        super().__init__(admission, responder, stream_type, field_names)
        self._responder = responder
        self._stream = stream
        self._keep = keep
        self._events: list[Event] = []

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._stream:
            await super()._respond(scope, receive, send)
            return
        async with self._admission as generation:
            headers = report_ignored(scope, generation.ignored, self._field_names)
            while not generation.ended:
                await self._take(await generation.receive(), record_of(scope))
        body = await _write(self._events, self._whole)
        await Response(body, 200, headers, "application/json")(scope, receive, send)

    def _whole(self, events: list[Event]) -> bytes:
        return b"".join(_json_pieces(self._responder.whole(fold(events)), levels=2))

    async def _take(self, events: list[Event], record: Record) -> list[Event]:
        """The same events, except that a reply that cannot be kept has failed."""
        if self._keep and events and isinstance(events[-1], Finished):
            try:
                await self._keep(fold(self._events + events))
            except StokerError as error:
                events = [*events[:-1], Failed(error)]
        if self._keep or not self._stream:
            self._events += events
        return await super()._take(events, record)


async def _write(events: list[Event], writer: Callable[[list[Event]], bytes]) -> bytes:
    """A long reply, or one with many logprobs, is written off the event loop."""
    size = _BYTES_EACH * len(events)
    for event in events:
        if isinstance(event, Delta):
            each = 1 + len(event.logprobs[-1].alternatives) if event.logprobs else 0
            size += len(event.text) + _BYTES_EACH * each * len(event.logprobs)
    return (
        writer(events) if size <= _QUICK_BYTES else await _WRITERS.run(size, lambda: writer(events))
    )


def _json_pieces(value: Any, levels: int) -> Iterator[bytes]:
    """The encoder holds the GIL for a whole call, so each choice gets a call of its own."""
    if levels and value and isinstance(value, dict):
        for index, (key, item) in enumerate(value.items()):
            yield (b"," if index else b"{") + encode_json(key) + b":"
            yield from _json_pieces(item, levels - 1)
        yield b"}"
    elif levels and value and isinstance(value, list) and isinstance(value[0], dict):
        for index, item in enumerate(value):
            yield b"," if index else b"["
            yield from _json_pieces(item, levels - 1)
        yield b"]"
    else:
        stop_if_abandoned()
        yield encode_json(value)

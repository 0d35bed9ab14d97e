"""Listening, from the socket to the last worker's exit."""

import asyncio
import errno
import logging
import os
import socket
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

import uvicorn
from starlette.datastructures import State
from starlette.types import ASGIApp

from stoker.core.downloads import watching_downloads
from stoker.core.errors import SettingsError
from stoker.runtime.pool import Pool
from stoker.server.app import add_pool, create_app, new_state
from stoker.server.connections import Connection
from stoker.server.lifecycle import Lifecycle
from stoker.server.observing.tracing import tracing
from stoker.server.options import ServerOptions
from stoker.server.threaded_loop import running_in_a_thread

log = logging.getLogger(__name__)

_LAST_WORDS_SECONDS = 2
_IDLE_CONNECTION_SECONDS = 120
"""Longer than clients keep theirs, or a request could cross the server's closing of one."""


def listen(host: str, port: int) -> socket.socket:
    """Done first of all, so that a port in use is reported before anything is downloaded."""
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        return socket.create_server((host, port), family=family, backlog=2048)
    except (socket.gaierror, UnicodeError):
        raise SettingsError(f"The host {host!r} is not known. Try --host 127.0.0.1.") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SettingsError(
                f"Port {port} is in use. Stop what holds it, or choose another --port."
            ) from None
        reason = os.strerror(error.errno or 0)
        raise SettingsError(
            f"Cannot listen on {host}:{port}: {reason}. Check --host and --port."
        ) from None


class _Server(uvicorn.Server):
    """Uvicorn would stop listening at the first signal, and `/health` could not tell of a drain."""

    def __init__(
        self, config: uvicorn.Config, listener: socket.socket, loop: asyncio.AbstractEventLoop
    ) -> None:
        """It listens from when the loop runs until `close`."""
        super().__init__(config)
        config.load()
        self.signalled = asyncio.Event()
        self._signals = 0
        self._loop = loop
        self._listening = loop.create_task(self.serve([listener]))
        self._listening.add_done_callback(lambda _: self.signalled.set())

    async def close(self) -> None:
        self.should_exit = True
        await self._listening

    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Uvicorn would take them as it begins to listen. See `taking_signals`."""
        yield

    def taking_signals(self) -> AbstractContextManager[None]:
        return super().capture_signals()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._signals += 1
        if self._signals > 1:
            os._exit(128 + sig)  # Workers end with the server, and no file is ever half written.
        self._loop.call_soon_threadsafe(self.signalled.set)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        def hang_up() -> None:
            for connection in list(self.server_state.connections):
                connection.transport.abort()

        self._loop.call_later(_LAST_WORDS_SECONDS, hang_up)
        await super().shutdown(sockets)


def serve(
    create_pool: Callable[[], Pool],
    options: ServerOptions,
    listener: socket.socket,
    on_ready: Callable[[Pool], None],
) -> None:
    """`/health` and the page answer from before the first download until the last worker has gone.

    `create_pool` downloads. It gets the main thread and its signals, as nothing but Ctrl-C can
    stop the hub's library, and meanwhile the event loop runs in another.
    """
    state = new_state(options)
    with tracing() as reporters, asyncio.Runner() as main:
        loop = main.get_loop()
        server = _Server(_config(create_app(state, reporters), options), listener, loop)
        try:
            with running_in_a_thread(loop), watching_downloads(state.lifecycle.note_download):
                pool = create_pool()
        except BaseException:
            state.lifecycle.drain()
            main.run(server.close())
            raise
        add_pool(state, pool)
        with server.taking_signals():
            main.run(_serve_models(state, server, on_ready))


async def _serve_models(state: State, server: _Server, on_ready: Callable[[Pool], None]) -> None:
    pool: Pool = state.pool
    lifecycle: Lifecycle = state.lifecycle
    async with state.store.running():
        try:
            if await _start(pool, server.signalled):
                lifecycle.open()
                on_ready(pool)
                async with state.runner.running():
                    await server.signalled.wait()
                    lifecycle.drain()
            await _drain(lifecycle, state.options.grace_seconds)
        finally:
            lifecycle.drain()
            await pool.stop()
            await server.close()


async def _start(pool: Pool, signalled: asyncio.Event) -> bool:
    """False if a signal comes first."""
    starting, waiting = asyncio.create_task(pool.start()), asyncio.create_task(signalled.wait())
    await asyncio.wait([starting, waiting], return_when=asyncio.FIRST_COMPLETED)
    waiting.cancel()
    if starting.cancel():
        return False
    starting.result()
    return True


async def _drain(lifecycle: Lifecycle, seconds: float) -> None:
    lifecycle.drain()
    if lifecycle.requests:
        log.info(
            "Stopping within %g s, when %d running requests end. A second signal stops at once.",
            seconds,
            lifecycle.requests,
        )
        await lifecycle.until_idle(seconds)


def _config(app: ASGIApp, options: ServerOptions) -> uvicorn.Config:
    certificate = options.certificate
    return uvicorn.Config(
        app,
        http=Connection,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=_IDLE_CONNECTION_SECONDS,
        timeout_graceful_shutdown=2 * _LAST_WORDS_SECONDS,
        ssl_certfile=certificate.chain if certificate else None,
        ssl_keyfile=certificate.key if certificate else None,
    )

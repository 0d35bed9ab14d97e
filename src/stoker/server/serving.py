"""Listening, from the socket to the last worker's exit."""

import asyncio
import errno
import os
import socket
from collections.abc import Callable

import uvicorn

from stoker.core.errors import SettingsError
from stoker.runtime.pool import Pool
from stoker.server.app import create_app
from stoker.server.options import ServerOptions

_GRACE_SECONDS = 10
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
    """Uvicorn raises a signal again once it has shut down, so the pool must stop before that."""

    def __init__(self, config: uvicorn.Config, pool: Pool) -> None:
        super().__init__(config)
        self._pool = pool

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        await self._pool.stop()


async def serve(
    pool: Pool, options: ServerOptions, listener: socket.socket, on_ready: Callable[[], None]
) -> None:
    app = create_app(pool, options)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=_IDLE_CONNECTION_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    try:
        await pool.start()
    except BaseException:
        await asyncio.shield(pool.stop())
        raise
    on_ready()
    async with app.state.store.running():
        await _Server(config, pool).serve([listener])

"""Who may ask: by the name they call the server, the site they come from, and their key."""

import ipaddress
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote

from fastapi import Request
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from stoker.core.console import command_line
from stoker.core.errors import StokerError
from stoker.server.errors import error_response
from stoker.server.keys import Keys, offered_keys
from stoker.server.options import ServerOptions
from stoker.server.record import record_of
from stoker.server.routes import page

log = logging.getLogger(__name__)

_PORT = re.compile(r":\d*$")
_LOCAL_NAMES = ("localhost", "host.docker.internal")
"""No site can own these. Docker Desktop's containers reach the loopback by the second."""
_LOCAL_ORIGIN = re.compile(
    r"https?://(localhost|127\.0\.0\.1|0\.0\.0\.0)(:[0-9]+)?"
    r"|(app|file|tauri|vscode-webview|vscode-file)://.*"
)
"""Those that Ollama admits: pages on this machine, and desktop apps."""


class KeyRefusedError(StokerError):
    status = 401
    code = "invalid_api_key"


class ForeignOriginError(StokerError):
    status = 403
    code = "origin_not_allowed"


class ForeignHostError(StokerError):
    status = 403
    code = "host_not_allowed"


@dataclass(frozen=True, slots=True)
class Guard:
    """Answers in the app's place if `check` raises. No body has been read by then."""

    app: ASGIApp
    check: Callable[[Request], None]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, app = Request(scope), self.app
        try:
            self.check(request)
        except StokerError as error:
            app = error_response(request, error)
        await app(scope, receive, send)


def guarded(app: ASGIApp, options: ServerOptions) -> ASGIApp:
    """From the inside out. A browser's preflight has no key, and its page must see a 401."""
    if options.keys:
        app = Guard(app, lambda request: _check_key(request, options.keys))
    if options.origins or options.local_origins:
        app = CORSMiddleware(
            app,
            allow_origins=options.origins,
            allow_origin_regex=_LOCAL_ORIGIN.pattern if options.local_origins else None,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["retry-after", "stoker-ignored", "x-request-id", "request-id"],
        )
    app = Guard(app, lambda request: _check_origin(request, options))
    if (hosts := options.hosts) is not None:
        app = Guard(app, lambda request: _check_host(request, hosts))
    return app


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def host_name(authority: str) -> str:
    return _PORT.sub("", authority).strip("[]").lower().removesuffix(".")


def _check_host(request: Request, allowed: tuple[str, ...]) -> None:
    """A site can point its own name at 127.0.0.1, and its page then counts as the same origin."""
    name = host_name(request.headers.get("host", "localhost"))
    local = is_loopback(name) or name in _LOCAL_NAMES or name.endswith(".localhost")
    if not (local or name in allowed):
        raise ForeignHostError(
            f"This server does not answer to the name {name[:100]!r}. If that is its name, or "
            "its proxy's, start Stoker with --allowed-host NAME."
        )


def _check_origin(request: Request, options: ServerOptions) -> None:
    origin = request.headers.get("origin")
    if origin is None or origin in options.origins or "*" in options.origins:
        return
    if options.local_origins and _LOCAL_ORIGIN.fullmatch(origin):
        return
    # Behind a proxy that rewrites `Host`, only the browser knows. A page cannot forge that header.
    if site := request.headers.get("sec-fetch-site"):
        own = site == "same-origin"
    else:
        own = origin.partition("://")[2] == request.headers.get("host")
    if not own:
        shown = quote(origin[:100], safe=":/[]")
        error = ForeignOriginError(
            f"Pages from {shown!r} may not use this server. To let them, start Stoker with "
            + command_line(["--cors-origin", shown])
        )
        log.info("%s", error)  # A browser shows the page nothing of the reply.
        raise error


def _check_key(request: Request, keys: Keys) -> None:
    if _is_public(request):
        return
    offered = offered_keys(request.headers)
    if not (caller := next(filter(None, map(keys.identify, offered)), None)):
        problem = "The API key is not one of this server's" if offered else "An API key is needed"
        raise KeyRefusedError(
            f"{problem}. Send one as 'Authorization: Bearer KEY' or 'x-api-key: KEY'."
        )
    record_of(request.scope).caller = caller


def _is_public(request: Request) -> bool:
    path = request.scope["path"]
    for_page = path.startswith("/page/") or (path in ("/", "/docs") and page.is_wanted(request))
    return request.method in ("GET", "HEAD") and (for_page or path == "/health")

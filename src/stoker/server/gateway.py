"""The paths by which `stoker gateway` reaches a replica.

Shepherd Model Gateway knows one model at each address. So every model of a replica is listed there
under an address of its own, `/gateway/TAG`, and all those lead to the same routes.
"""

import hashlib
import re

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from stoker.core.errors import CrashedInRequestError, StokerError

_MARK = "stoker.gateway"
_PATH = re.compile(r"/gateway/[0-9a-f]+(/.*)")


def model_address(replica: str, model: str) -> str:
    return f"{replica}/gateway/{hashlib.sha256(model.encode()).hexdigest()[:12]}"


def status_for(scope: Scope, error: StokerError) -> int:
    """The gateway sends a request on after a 503, so one request could crash every replica."""
    return 500 if _MARK in scope and isinstance(error, CrashedInRequestError) else error.status


def with_model_addresses(app: ASGIApp) -> ASGIApp:
    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if not (found := _PATH.fullmatch(scope["path"])):
            await app(scope, receive, send)
        elif scope["method"] == "POST" or found[1] == "/health":
            await app({**scope, "path": found[1], _MARK: True}, receive, send)
        else:
            # It polls for other servers' status routes, which would fill the log with refusals.
            await Response(status_code=404)(scope, receive, send)

    return route

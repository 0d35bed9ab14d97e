"""Every failure leaves in the error envelope, and none with a traceback."""

import re

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from stoker.core.errors import StokerError
from stoker.core.requests import Json
from stoker.dialects import messages, ollama, openai, responses
from stoker.server.gateway import status_for
from stoker.server.record import record_of
from stoker.server.replies import json_response

_DIALECT = re.compile(r"(?:/api|/v1)*/([^/]*)")
_OLLAMAS = re.compile(r"/api/(?!v1/)")


class RouteError(StokerError):
    def __init__(self, request: Request, status: int) -> None:
        problem = "does not take that method" if status == 405 else "is not a route here"
        path = request.scope["path"][:200]
        prefix = path.partition("/v1/")[0] if "/v1/" in path and status == 404 else ""
        cure = (
            f"If a proxy adds {prefix}, start Stoker with --root-path." if prefix else "See /docs."
        )
        super().__init__(f"{request.method} {path}: the path {problem}. {cure}")
        self.status = status
        self.code = "method_not_allowed" if status == 405 else "not_found"


def handle_errors(app: FastAPI) -> None:
    for kind in (StokerError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _respond)


async def _respond(request: Request, error: Exception) -> Response:
    headers = None
    match error:
        case StokerError():
            explained = error
        case HTTPException():
            explained, headers = RouteError(request, error.status_code), error.headers
        case ClientDisconnect():
            return Response(status_code=499)
        case _:
            explained = StokerError(
                "Stoker failed on this request. The server's log has the details."
            )
    response = error_response(request, explained)
    response.headers.update(headers or {})
    return response


def error_response(request: Request, error: StokerError) -> Response:
    record_of(request.scope).error = error
    headers = {"www-authenticate": "Bearer"} if error.status == 401 else {}
    if error.retry_after:
        headers["retry-after"] = str(error.retry_after)
    return json_response(_envelope(request, error), status_for(request.scope, error), headers)


def _envelope(request: Request, error: StokerError) -> Json:
    """In the dialect of the route, or on other routes in that of the client."""
    if _OLLAMAS.match(request.scope["path"]):
        return ollama.error_body(error)
    found = _DIALECT.match(request.scope["path"])
    route = found[1] if found else ""
    if route == "responses":
        return responses.error_body(error)
    if route == "messages" or "anthropic-version" in request.headers:
        return messages.error_body(error)
    return openai.error_body(error)

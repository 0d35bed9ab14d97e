"""Every failure leaves in the error envelope, and none with a traceback."""

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from stoker.core.errors import StokerError
from stoker.dialects.openai import error_body
from stoker.server.replies import json_response
from stoker.server.request_log import record_of


class RouteError(StokerError):
    def __init__(self, request: Request, status: int) -> None:
        problem = "does not take that method" if status == 405 else "is not a route here"
        super().__init__(
            f"{request.method} {request.url.path[:200]}: the path {problem}. See /docs."
        )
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
    record_of(request.scope).error = explained
    return json_response(error_body(explained), explained.status, headers)

"""Anthropic's error envelope."""

from stoker.core.errors import ContextLengthError, StokerError
from stoker.core.requests import Json
from stoker.dialects.foreign import ThreadNotFoundError

_KINDS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


def error_body(error: StokerError) -> Json:
    kind = _KINDS.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    message = str(error)
    if isinstance(error, ContextLengthError):
        # Claude Code reads both numbers to decide how much to compact. A reply needs one token.
        message = f"prompt is too long: {error.count} tokens > {error.limit - 1} maximum"
    body: Json = {"type": kind, "message": message}
    if isinstance(error, ThreadNotFoundError):
        # On this code, Anthropic's SDKs send the whole conversation again by themselves.
        body["details"] = {"error_code": error.code}
    return {"type": "error", "error": body}

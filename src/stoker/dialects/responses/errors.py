"""Failures, before a stream and within one."""

from stoker.core.errors import StokerError
from stoker.core.requests import Json
from stoker.dialects import openai

_PARAMS = {"messages": "input", "response_format": "text.format"}
"""Below the dialects, a field goes by its name in chat completions."""


def error_body(error: StokerError) -> Json:
    body = openai.error_body(error)
    body["error"]["param"] = _PARAMS.get(error.param or "", error.param)
    return body


def failure(error: StokerError) -> Json:
    """The `error` of a failed response, whose code must be one of OpenAI's."""
    client_code = "rate_limit_exceeded" if error.status == 429 else "invalid_prompt"
    return {"code": "server_error" if error.status >= 500 else client_code, "message": str(error)}

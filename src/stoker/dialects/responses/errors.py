"""Failures, before a stream and within one."""

from stoker.core.errors import StokerError
from stoker.core.requests import Json
from stoker.dialects import openai
from stoker.dialects.responses.request import FIELD_NAMES
from stoker.dialects.wire import respelled


def error_body(error: StokerError) -> Json:
    body = openai.error_body(error)
    body["error"]["param"] = error.param and respelled(error.param, FIELD_NAMES)
    return body


def failure(error: StokerError) -> Json:
    """The `error` of a failed response, whose code must be one of OpenAI's."""
    client_code = "rate_limit_exceeded" if error.status == 429 else "invalid_prompt"
    return {"code": "server_error" if error.status >= 500 else client_code, "message": str(error)}

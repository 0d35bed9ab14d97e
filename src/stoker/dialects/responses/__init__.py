"""OpenAI's Responses API."""

from stoker.dialects.responses.errors import error_body, failure
from stoker.dialects.responses.listing import PageQuery, item_page
from stoker.dialects.responses.output import response_id_of
from stoker.dialects.responses.request import FIELD_NAMES, ResponsesBody, Turn
from stoker.dialects.responses.response import ResponsesResponder

__all__ = [
    "FIELD_NAMES",
    "PageQuery",
    "ResponsesBody",
    "ResponsesResponder",
    "Turn",
    "error_body",
    "failure",
    "item_page",
    "response_id_of",
]

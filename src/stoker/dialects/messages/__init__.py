"""Anthropic's Messages API."""

from stoker.dialects.messages.errors import error_body
from stoker.dialects.messages.request import FIELD_NAMES, CountTokensBody, MessagesBody
from stoker.dialects.messages.response import MessagesResponder

__all__ = ["FIELD_NAMES", "CountTokensBody", "MessagesBody", "MessagesResponder", "error_body"]

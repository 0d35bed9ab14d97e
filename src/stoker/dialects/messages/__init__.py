"""Anthropic's Messages API."""

from stoker.dialects.messages.errors import error_body
from stoker.dialects.messages.request import CountTokensBody, MessagesBody
from stoker.dialects.messages.response import MessagesResponder

__all__ = ["CountTokensBody", "MessagesBody", "MessagesResponder", "error_body"]

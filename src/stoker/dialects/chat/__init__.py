"""`POST /v1/chat/completions`."""

from stoker.dialects.chat.request import ChatBody, ConversationBody
from stoker.dialects.chat.response import ChatResponder

__all__ = ["ChatBody", "ChatResponder", "ConversationBody"]

"""Ollama's API."""

from stoker.dialects.ollama.chat import OllamaChatBody, OllamaChatResponder
from stoker.dialects.ollama.embed import EmbedBody, LegacyEmbedBody
from stoker.dialects.ollama.generate import GenerateBody, GenerateResponder
from stoker.dialects.ollama.request import FIELD_NAMES, NamingBody, PullBody
from stoker.dialects.ollama.wire import API_VERSION, NDJSON, error_body, line

__all__ = [
    "API_VERSION",
    "FIELD_NAMES",
    "NDJSON",
    "EmbedBody",
    "GenerateBody",
    "GenerateResponder",
    "LegacyEmbedBody",
    "NamingBody",
    "OllamaChatBody",
    "OllamaChatResponder",
    "PullBody",
    "error_body",
    "line",
]

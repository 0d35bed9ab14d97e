"""Ollama's API."""

from stoker.dialects.ollama.chat import OllamaChatBody, OllamaChatResponder
from stoker.dialects.ollama.embed import EmbedBody, LegacyEmbedBody
from stoker.dialects.ollama.generate import GenerateBody, GenerateResponder
from stoker.dialects.ollama.request import NamingBody, PullBody
from stoker.dialects.ollama.wire import API_VERSION, NDJSON, error_body, line

__all__ = [
    "API_VERSION",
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

"""The order in which lines are run: those that begin alike come together, to share a prefix."""

import xxhash

from stoker.core.requests import Json
from stoker.dialects.wire import encode_json

_PROMPT_FIELDS = (
    "cache_salt",
    "chat_template_kwargs",
    "tools",
    "system",
    "instructions",
    "previous_response_id",
    "messages",
    "prompt",
    "input",
)
"""In about the order in which they shape a prompt."""
_FIRST_BLOCK, _GROWTH, _MOST_BLOCKS = 32, 1.1, 80


def rank(body: Json) -> bytes:
    """Sorts as the prompt's text would group it, in at most 160 bytes.

    It is a short hash of each block of the text. Each block is a tenth longer than the last, so
    about a tenth of a shared prefix, at most, goes unnoticed.
    """
    text = encode_json([body.get(name) for name in _PROMPT_FIELDS])
    hashes, start = list[bytes](), 0
    while start < len(text) and len(hashes) < _MOST_BLOCKS:
        end = start + int(_FIRST_BLOCK * _GROWTH ** len(hashes))
        hashes.append(xxhash.xxh3_64_digest(text[start:end])[:2])
        start = end
    return b"".join(hashes)

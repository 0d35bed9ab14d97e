"""The `context` of `/api/generate`: a conversation, as numbers that a client sends back.

Ollama's are token ids. Ours hold the messages, so that the next prompt goes through the chat
template like any other, and users' text in it stays text.
"""

from collections.abc import Sequence

from pydantic import TypeAdapter

from stoker.core.bounds import MOST_MESSAGES
from stoker.core.errors import InvalidRequestError
from stoker.core.requests import Message, Role
from stoker.dialects.wire import encode_json

_VERSION_1 = 2**24 + 1
"""The first number. No vocabulary has such an id."""
_BYTES_EACH = 3
"""So each number fits in 32 bits, and there are about as many numbers as tokens."""
_IMAGE_NOTE = "[An image was shown here, and is no longer in view.]"
"""An image would take millions of numbers."""
_TURNS = TypeAdapter(list[tuple[Role, str]])


def encode_context(messages: Sequence[Message]) -> list[int]:
    data = encode_json([(message.role, _text(message)) for message in messages])
    data += b" " * (-len(data) % _BYTES_EACH)
    starts = range(0, len(data), _BYTES_EACH)
    return [_VERSION_1, *(int.from_bytes(data[at : at + _BYTES_EACH]) for at in starts)]


def _text(message: Message) -> str:
    lines = (part if isinstance(part, str) else _IMAGE_NOTE for part in message.parts)
    return "\n".join(lines) or message.content


def decode_context(context: Sequence[int]) -> list[Message]:
    try:
        if context[0] != _VERSION_1:
            raise ValueError
        turns = _TURNS.validate_json(b"".join(each.to_bytes(_BYTES_EACH) for each in context[1:]))
    except (ValueError, OverflowError):
        raise InvalidRequestError(
            "context is not one that Stoker gave. Send the last reply's unchanged, or leave it out "
            "to begin a new conversation.",
            param="context",
        ) from None
    if len(turns) > MOST_MESSAGES:
        raise InvalidRequestError(
            f"context holds more than {MOST_MESSAGES:,} messages. Begin a new conversation.",
            param="context",
        )
    return [Message(*turn) for turn in turns]

"""How much one request may hold. Each bound is well above what real clients send."""

from stoker.core.errors import InvalidRequestError

MOST_MESSAGES = 10_000
MOST_TOOLS = 1024
MOST_TEXTS = 16_384
MOST_CHARACTERS = 4_000_000
"""About a million tokens. Tokenising takes a hundred times the memory of the text."""
MOST_IMAGES = 256
MOST_IMAGE_CHARACTERS = 256_000_000
MOST_PIXELS = 80_000_000
"""Of one image. Decoded, each takes four bytes."""
MOST_WEBP_PIXELS = 25_000_000
"""Its decoder holds four copies."""
MOST_PIXELS_A_SIDE = 65_535


class TextTooLargeError(InvalidRequestError):
    code = "context_length_exceeded"

    def __init__(self, param: str) -> None:
        super().__init__(
            f"{param} comes to more than {MOST_CHARACTERS:,} characters, which is past any model's "
            "maximum context length. Please shorten it.",
            param=param,
        )


def check_size(text: str, param: str) -> None:
    if len(text) > MOST_CHARACTERS:
        raise TextTooLargeError(param)

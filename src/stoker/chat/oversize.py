"""Refuses a prompt that is far past the context, without tokenising all of it."""

from collections.abc import Callable, Sized

from stoker.core.bounds import check_size
from stoker.core.errors import ContextLengthError

_SLICE_CHARACTERS = 200_000
_MARGIN = 1.05
"""A cut through a word adds a token or two."""


def refuse_oversize(
    text: str, encode: Callable[[str], Sized], context: int | None, param: str, besides: int = 0
) -> None:
    """The error's count is scaled up from the slices read. `besides` are images' tokens."""
    if context and len(text) > 2 * _SLICE_CHARACTERS:
        count = 0
        for end in range(_SLICE_CHARACTERS, len(text), _SLICE_CHARACTERS):
            count += len(encode(text[end - _SLICE_CHARACTERS : end]))
            if count + besides > context * _MARGIN:
                raise ContextLengthError(context, count * len(text) // end + besides, param=param)
    check_size(text, param)

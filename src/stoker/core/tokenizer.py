"""Text to ids and back."""

from collections.abc import Mapping, Sequence
from typing import Protocol


class Tokenizer(Protocol):
    """Safe to use from several threads."""

    @property
    def size(self) -> int:
        """One more than the largest id. A model's logits may be padded beyond it."""

    @property
    def controls(self) -> Mapping[int, str]:
        """The control tokens, such as the ends of turns, with their spellings."""

    def encode(self, text: str, *, controls: bool, framed: bool = False) -> list[int]:
        """With `controls`, the spelling of a control token becomes that token; without, plain text.

        `framed` adds what the model expects around a raw text, such as a BOS token.
        """

    def decode(self, tokens: Sequence[int]) -> str:
        """The inverse of `encode`, with control tokens spelled out."""

    def token_bytes(self, token: int) -> bytes:
        """What a token adds in the middle of a text. Empty for an id that no token has."""

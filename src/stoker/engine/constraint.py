"""What the loop needs from anything that limits which tokens may come next."""

from typing import Protocol

from stoker.core.backend import Logits


class Constraint(Protocol):
    """Follows one sequence. It only ever moves forward.

    Any method may raise a `StokerError`, which fails that one request.
    """

    def apply_mask(self, logits: Logits) -> None:
        """Sets the logits of tokens that may not come next to minus infinity."""

    def advance(self, token: int) -> None: ...

    def forced(self) -> list[int]:
        """Tokens that must come next. Each is passed to `advance` if it is used."""

    def draft_tokens(self) -> list[int]:
        """One tokenisation of text that must come next. The model may choose another."""

"""What a plug-in's `load(folder, device)` returns. See docs/plugins.md.

Logits are a NumPy array or a PyTorch tensor of shape (tokens, vocabulary). Only the last `rows`
rows are read, so a model may leave out the others.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

__all__ = ["Stateful", "Stateless"]


@dataclass(frozen=True, slots=True)
class Stateless:
    """A model that reads the whole sequence each time."""

    forward: Callable[[list[int], int], Any]
    """From `(tokens, rows)` to logits."""
    _: KW_ONLY
    context: int
    """The longest sequence that it can read."""


@dataclass(frozen=True, slots=True)
class Stateful:
    """A model that reads only new tokens, and keeps the past in a state."""

    step: Callable[[list[int], Any, int], tuple[Any, Any]]
    """From `(tokens, state, rows)` to `(logits, state)`. A new sequence's state is None."""
    _: KW_ONLY
    context: int
    """The longest sequence that it can read."""

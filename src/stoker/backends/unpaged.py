"""The accounting of back ends that have no pages to share."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from stoker.core.backend import Handle, Limits, Reservation


class _HasLength(Protocol):
    length: int


class UnpagedCapacity:
    """A fork is a copy, or becomes one when written, so each sequence counts in full."""

    limits: Limits
    _sequences: Mapping[Handle, _HasLength]
    _growth = 0

    def free_tokens(self) -> int:
        used = sum(each.length for each in self._sequences.values())
        return self.limits.capacity + self._growth - used

    def tokens_to_append(self, handle: Handle, count: int) -> int:
        return count

    def tokens_required(self, reservations: Iterable[Reservation]) -> int:
        return sum(each.length for each in reservations)

"""The scheduler's sequences by priority: whose turn it is, and who gives way."""

from dataclasses import dataclass, field

from stoker.core.fairness import RequestQueue, choose_victim
from stoker.engine.sequence import Sequence


@dataclass(eq=False, slots=True)
class Lane:
    waiting: RequestQueue[Sequence] = field(default_factory=RequestQueue)
    admitted: list[Sequence] = field(default_factory=list)
    """Oldest first."""
    preemptions: int = 0

    def __len__(self) -> int:
        return len(self.waiting) + len(self.admitted)


class Lanes:
    """While the ordinary lane has any sequence the other is paused, and keeps its state."""

    def __init__(self) -> None:
        self.ordinary = Lane()
        self.low_priority = Lane()

    @property
    def active(self) -> Lane:
        return self.ordinary or self.low_priority

    @property
    def admitted(self) -> int:
        return len(self.ordinary.admitted) + len(self.low_priority.admitted)

    @property
    def paused(self) -> list[Sequence]:
        return self.low_priority.admitted if self.ordinary else []

    def of(self, sequence: Sequence) -> Lane:
        return self.low_priority if sequence.low_priority else self.ordinary

    def victim(self) -> Sequence:
        return choose_victim(self.paused or self.active.admitted)

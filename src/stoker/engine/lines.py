"""Waiting sequences, in one line for each owner."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping

from stoker.engine.sequence import Sequence


class Lines:
    def __init__(self) -> None:
        self._lines: OrderedDict[str, OrderedDict[int, Sequence]] = OrderedDict()
        self._owners: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self._owners)

    def __iter__(self) -> Iterator[int]:
        return iter(self._owners)

    def add(self, sequence: Sequence, *, first: bool = False) -> None:
        job = sequence.job
        self._owners[job.id] = job.owner
        line = self._lines.setdefault(job.owner, OrderedDict())
        line[job.id] = sequence
        line.move_to_end(job.id, last=not first)
        if first:
            self._lines.move_to_end(job.owner, last=False)

    def discard(self, job: int) -> None:
        """The rest of its line goes behind the other lines, so that equals take turns."""
        if (owner := self._owners.pop(job, None)) is not None:
            line = self._lines.pop(owner)
            del line[job]
            if line:
                self._lines[owner] = line

    def foremost(self, seats_held: Mapping[str, int]) -> Sequence:
        """The head of the line whose key holds the fewest seats."""
        owner = min(self._lines, key=seats_held.__getitem__)
        return next(iter(self._lines[owner].values()))

"""How anything scarce is shared among owners: places in a queue, in a batch or in the KV cache.

An owner is an API key, or one request if the server has no keys. Whoever holds least goes next,
and whoever holds most gives way.
"""

from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable
from typing import Generic, Protocol, TypeVar


class Owned(Protocol):
    @property
    def owner(self) -> str: ...


_Item = TypeVar("_Item", bound=Owned)


class RequestQueue(Generic[_Item]):
    """First come, first served within an owner, and round-robin between owners."""

    def __init__(self) -> None:
        self._queues: OrderedDict[str, OrderedDict[_Item, None]] = OrderedDict()
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __contains__(self, item: _Item) -> bool:
        return item in self._queues.get(item.owner, ())

    def append(self, item: _Item) -> None:
        self._queues.setdefault(item.owner, OrderedDict())[item] = None
        self._length += 1

    def prepend(self, item: _Item) -> None:
        self.append(item)
        self._queues[item.owner].move_to_end(item, last=False)
        self._queues.move_to_end(item.owner, last=False)

    def remove(self, item: _Item) -> None:
        """Its owner goes to the back of the round."""
        queue = self._queues.pop(item.owner)
        del queue[item]
        self._length -= 1
        if queue:
            self._queues[item.owner] = queue

    def peek(self, running: Iterable[Owned] = ()) -> _Item:
        """The first item of the owner that has fewest running."""
        held = _holdings(running)
        idle = next((owner for owner in self._queues if owner not in held), None)
        owner = min(self._queues, key=held.__getitem__) if idle is None else idle
        return next(iter(self._queues[owner]))


def choose_victim(oldest_first: Collection[_Item]) -> _Item:
    """The newest item of the owners that hold most. Of several items, it is never the oldest."""
    held = _holdings(oldest_first)
    return max(reversed(list(oldest_first)), key=lambda item: held[item.owner])


def displaced_by(owner: str, oldest_first: Collection[_Item]) -> _Item | None:
    """The item that must give way to one more of `owner`, if that makes the shares more equal."""
    held = _holdings(oldest_first)
    return choose_victim(oldest_first) if max(held.values(), default=0) > held[owner] + 1 else None


def _holdings(items: Iterable[Owned]) -> Counter[str]:
    return Counter(item.owner for item in items)

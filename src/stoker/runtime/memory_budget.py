"""Who holds the memory that models may use, and how much of it a load can have."""

from stoker.core.errors import OutOfMemoryError, gibibytes
from stoker.runtime.adapter import Adapter
from stoker.runtime.eviction import evictable
from stoker.runtime.kv_growth import reserved_bytes
from stoker.runtime.model import Model
from stoker.runtime.worker import Worker


class MemoryBudget:
    """It only counts. The loader enters what it loads and takes out what it unloads."""

    def __init__(self, total: int) -> None:
        self._total = total
        self.workers: dict[Model, Worker] = {}
        self.adapters: set[Adapter] = set()

    def unclaimed(self) -> int:
        self.workers = {model: worker for model, worker in self.workers.items() if worker.alive}
        return self._total - sum(worker.limits.memory for worker in self.workers.values())

    def free(self) -> int:
        """Neither claimed nor lent."""
        workers = (worker for worker in self.workers.values() if worker.alive)
        return self._total - sum(map(reserved_bytes, workers))

    def spare(self, *, alone: bool) -> int:
        return self.unclaimed() if alone else self.unclaimed() // 2

    def available(self, *, low_priority: bool = False) -> int:
        """If all that may be evicted were. A base's claim covers its adapters."""
        unclaimed, models = self.unclaimed(), self.evictable(low_priority=low_priority)
        adapters = (each for each in models if isinstance(each, Adapter))
        return (
            unclaimed
            + sum(each.memory for each in adapters if each.host not in models)
            + sum(self.workers[each].limits.memory for each in models if each in self.workers)
        )

    def require(self, needed: int, *, low_priority: bool) -> None:
        if (available := self.available(low_priority=low_priority)) < needed:
            raise OutOfMemoryError(
                f"It needs {gibibytes(needed)}, and {gibibytes(available)} is available."
            )

    def evictable(self, *, low_priority: bool = False) -> list[Model]:
        self.adapters = {adapter for adapter in self.adapters if adapter.worker}
        return evictable([*self.adapters, *self.workers], low_priority=low_priority)

    def holders(self, model: Model) -> list[Model]:
        """The others whose memory a low-priority load of this model may not take."""
        free = self.evictable(low_priority=True)
        loaded = (*self.workers, *self.adapters)
        return [each for each in loaded if each not in (*free, model, model.host)]

    def with_holders(self, error: OutOfMemoryError) -> OutOfMemoryError:
        busy = ", ".join(
            f"{model.source.id} ({gibibytes(worker.limits.memory)})"
            for model, worker in self.workers.items()
            if model.users
        )
        return (
            OutOfMemoryError(f"{error} Or try again later: memory is held by {busy}, in use.")
            if busy
            else error
        )

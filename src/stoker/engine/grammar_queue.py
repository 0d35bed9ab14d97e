"""Compiles grammars beside the loop: each once, and a quick one never behind a slow one.

How slow a grammar is shows only when it is compiled, and that cannot be interrupted. So there are
tiers, each with a thread and a limit on fuel. A grammar that fails in one moves to the next, and
within a tier the owners take turns. Only the queues and the results are shared between threads.
"""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from stoker.core.engine import EngineRequest
from stoker.core.errors import StokerError
from stoker.core.fairness import RequestQueue
from stoker.engine.constraint import Constraint
from stoker.engine.grammar import FULL_FUEL, CompiledGrammar, GrammarCompiler

_FUELS = (FULL_FUEL // 64, FULL_FUEL // 8, FULL_FUEL)
_GRAMMARS_KEPT = 8


@dataclass(eq=False, slots=True)
class _Task:
    grammar: str
    owner: str
    requests: dict[int, EngineRequest] = field(default_factory=dict)
    tier: int = 0


class GrammarQueue:
    """Its methods are for the loop's thread. `wake` is called when `finished` has work to do."""

    def __init__(self, compiler: GrammarCompiler, wake: Callable[[], None]) -> None:
        self._compiler = compiler
        self._wake = wake
        self._tiers = [_Tier(fuel, self._attempt) for fuel in _FUELS]
        self._tasks: dict[str, _Task] = {}
        self._task_of: dict[int, _Task] = {}
        self._results: queue.SimpleQueue[tuple[_Task, CompiledGrammar | Exception]]
        self._results = queue.SimpleQueue()
        self._kept: dict[str, CompiledGrammar] = {}
        """An agent sends the same tools in every turn."""

    @property
    def busy(self) -> bool:
        return bool(self._task_of)

    def submit(self, request: EngineRequest) -> None:
        assert request.grammar_spec is not None
        grammar = request.grammar_spec.grammar
        if not (task := self._tasks.get(grammar)):
            task = self._tasks[grammar] = _Task(grammar, request.owner)
            if (kept := self._kept.pop(grammar, None)) and not kept.failed:
                self._results.put((task, kept))
            else:
                # Parsing is not counted in fuel, so a long grammar starts in a slower tier.
                task.tier = sum(len(grammar) > 4 * fuel for fuel in _FUELS[:-1])
                self._tiers[task.tier].add(task)
        task.requests[request.id] = request
        self._task_of[request.id] = task

    def cancel(self, request: int) -> None:
        if task := self._task_of.pop(request, None):
            del task.requests[request]
            if not task.requests and self._tiers[task.tier].discard(task):
                del self._tasks[task.grammar]

    def finished(self) -> Iterator[tuple[EngineRequest, Constraint | StokerError]]:
        while not self._results.empty():
            task, result = self._results.get()
            if isinstance(result, CompiledGrammar):
                self._kept[task.grammar] = result
                if len(self._kept) > _GRAMMARS_KEPT:
                    del self._kept[next(iter(self._kept))]
            elif not isinstance(result, StokerError):
                raise result
            elif task.requests and task.tier + 1 < len(self._tiers):
                task.tier += 1
                self._tiers[task.tier].add(task)
                continue
            del self._tasks[task.grammar]
            for request in task.requests.values():
                del self._task_of[request.id]
                yield (
                    request,
                    result if isinstance(result, StokerError) else result.new_constraint(request),
                )

    def _attempt(self, task: _Task, fuel: int) -> None:
        try:
            self._results.put((task, self._compiler.compile(task.grammar, fuel)))
        except Exception as error:
            self._results.put((task, error))
        self._wake()


class _Tier:
    def __init__(self, fuel: int, attempt: Callable[[_Task, int], None]) -> None:
        self._fuel = fuel
        self._attempt = attempt
        self._thread = ThreadPoolExecutor(1, "grammar")
        self._lock = threading.Lock()
        self._queue: RequestQueue[_Task] = RequestQueue()

    def add(self, task: _Task) -> None:
        with self._lock:
            self._queue.append(task)
        self._thread.submit(self._take_turn)

    def discard(self, task: _Task) -> bool:
        """False if it is too late."""
        with self._lock:
            if waiting := task in self._queue:
                self._queue.remove(task)
            return waiting

    def _take_turn(self) -> None:
        with self._lock:
            if not self._queue:
                return
            task = self._queue.peek()
            self._queue.remove(task)
        self._attempt(task, self._fuel)

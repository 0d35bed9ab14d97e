"""The models that the server offers, and which of them a request means.

A request's `model` is only ever a key of this table: never a path, and never a download.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from stoker.core.backend import Limits
from stoker.core.encoder import EmbeddingRequest, EncoderLimits, Encoding, RerankRequest
from stoker.core.errors import InvalidRequestError, ModelError, ModelNotFoundError
from stoker.core.models import Task
from stoker.core.requests import ChatRequest, CompletionRequest
from stoker.runtime.generation import Generation
from stoker.runtime.loader import Loader
from stoker.runtime.machine import usable_cores
from stoker.runtime.model import Model
from stoker.runtime.offer import Offer
from stoker.runtime.offload import offload
from stoker.runtime.revision import is_half_written, revision_of
from stoker.runtime.turns import Turns
from stoker.runtime.waiting_room import Place
from stoker.runtime.worker import Worker

log = logging.getLogger(__name__)

Offers = Mapping[str, Offer | ModelError]

_KINDS: dict[Task, str] = {
    "generation": "a language model",
    "embedding": "an embedding model",
    "rerank": "a reranking model",
}


@dataclass(frozen=True, slots=True)
class Companion:
    """An embedding model that nobody named, so the start neither waits for it nor depends on it."""

    name: str
    downloaded: Future[None]


@dataclass(frozen=True, slots=True)
class PoolOptions:
    memory: int
    max_queue: int
    queue_seconds: float
    stall_seconds: float
    aliases: Mapping[str, str] = field(default_factory=dict)
    idle_seconds: float | None = None
    preload: str | None = None
    stand_ins: tuple[str, ...] = ()
    """Each answers to any unknown name, in requests for what it can do."""
    companion: Companion | None = None


class Pool:
    def __init__(self, discover: Callable[[], Offers], options: PoolOptions) -> None:
        """`discover` reads the disk. It is asked again whenever the answer might be news."""
        self._discover = discover
        self._options = options
        self._turns = Turns(usable_cores())
        self._loader = Loader(options.memory, self._turns, options.stall_seconds)
        self._models: dict[str, Model] = {}
        self._chores: list[asyncio.Task[None]] = []
        self._refreshing = asyncio.Lock()
        self.broken: dict[str, str] = {}
        """What was found but cannot be served, with the reason."""

    @property
    def models(self) -> list[Model]:
        return list(self._models.values())

    @property
    def aliases(self) -> dict[str, Model]:
        pairs = self._options.aliases.items()
        return {alias: self._models[name] for alias, name in pairs if name in self._models}

    @property
    def worker_pids(self) -> list[int]:
        return self._loader.pids

    async def start(self) -> None:
        await self.refresh()
        self._chores.append(asyncio.create_task(self._turns.run()))
        if self._options.idle_seconds:
            self._chores.append(asyncio.create_task(self._sweep(self._options.idle_seconds)))
        if self._options.preload:
            try:
                await self._load(await self.find(self._options.preload))
            except ModelError as error:
                companion = self._options.companion
                if not self._models.keys() - {self._options.preload, companion and companion.name}:
                    raise
                log.warning("%s", error)

    async def stop(self) -> None:
        for chore in self._chores:
            chore.cancel()
        await self._loader.close()

    async def refresh(self) -> None:
        async with self._refreshing:
            current = await asyncio.to_thread(self._survey)
        before = self._models
        self._models = {name: each for name, each in current.items() if isinstance(each, Model)}
        for name, model in before.items():
            if self._models.get(name) is not model:
                self._loader.retire(model)
        broken = {name: str(each) for name, each in current.items() if isinstance(each, ModelError)}
        for name, reason in broken.items() - self.broken.items():
            log.warning("Cannot serve %s: %s", name, reason)
        self.broken = broken

    async def find(self, name: str | None, task: Task | None = None) -> Model:
        """With no name, takes the one model that can do the task."""
        name = self._options.aliases.get(name or "", name)
        known = self._models.get(name or "")
        if not (known and known.worker) or await known.has_changed():
            if task == "embedding" and (companion := self._options.companion):
                await asyncio.shield(asyncio.wrap_future(companion.downloaded))
            await self.refresh()
        if name in self.broken:
            raise ModelError(f"Cannot serve {name}: {self.broken[name]}", param="model")
        model = self._models.get(name or "") or self._stand_in(task or "generation")
        if model is None and name:
            raise ModelNotFoundError(
                f"The model {name[:200]!r} is not served here. The models are: {self._names()}. "
                "For a client whose model name is fixed, start Stoker with --alias NAME=MODEL.",
                param="model",
            )
        if model and task and model.source.task != task:
            raise InvalidRequestError(
                f"{model.source.id} is {_KINDS[model.source.task]}, and this route needs "
                f"{_KINDS[task]}. Of those, the server has: {self._names(task)}.",
                param="model",
            )
        return model or self._only_model(task)

    async def encode(
        self, request: EmbeddingRequest | RerankRequest, owner: str, size: int
    ) -> Encoding:
        """`size` is as for `offload`. Cancelling it drops whatever is left of the request."""
        task: Task = "rerank" if isinstance(request, RerankRequest) else "embedding"
        model = await self.find(request.model, task)
        with model.in_use():
            async with self._place(model, owner):
                planner = await model.text_planner()
                worker = await self._load(model)
                assert isinstance(worker.limits, EncoderLimits)
                order = await offload(size, partial(planner.plan, request, worker.limits))
                return planner.finish(request, order, await worker.encode(order.texts))

    @asynccontextmanager
    async def generate(
        self, request: ChatRequest | CompletionRequest, owner: str, size: int
    ) -> AsyncIterator[Generation]:
        """Entering admits the request or raises. Leaving cancels whatever is left of it."""
        model = await self.find(request.model, "generation")
        request = replace(request, options=replace(request.options, owner=owner))
        with model.in_use(), ExitStack() as leaving:
            async with self._place(model, owner) as place:
                planner = await (
                    model.chat_planner() if isinstance(request, ChatRequest) else model.planner()
                )
                worker = await self._load(model)
                assert isinstance(worker.limits, Limits)
                order = await offload(size, partial(planner.plan, request, worker.limits))
                inbox = worker.submit(order.jobs)
                leaving.callback(worker.cancel, order.jobs)
                place.limit(self._options.queue_seconds)
                await inbox.until_begun()
            yield Generation(model.source.id, order, inbox)

    def _place(self, model: Model, owner: str) -> AbstractAsyncContextManager[Place]:
        return model.queue.place(owner, self._options.max_queue + model.free_seats)

    async def _load(self, model: Model) -> Worker:
        return await self._loader.load(model, alone=len(self._able("generation")) == 1)

    def _survey(self) -> dict[str, Model | ModelError]:
        found = self._discover().items()
        return {name: _current(self._models.get(name), each) for name, each in found}

    def _able(self, task: Task | None) -> list[Model]:
        return [model for model in self.models if task in (None, model.source.task)]

    def _stand_in(self, task: Task) -> Model | None:
        stand_ins = self._options.stand_ins
        return next((model for model in self._able(task) if model.source.id in stand_ins), None)

    def _only_model(self, task: Task | None) -> Model:
        able = self._able(task) if task else self._able("generation") or self.models
        if len(able) == 1:
            return able[0]
        if able or not task:
            raise InvalidRequestError(
                f"Set `model`. The models are: {self._names(task)}.", param="model"
            )
        broken = "".join(f" Cannot serve {name}: {why}" for name, why in self.broken.items())
        raise InvalidRequestError(
            f"This route needs {_KINDS[task]}, and the server has none. Name one to "
            f"`stoker serve`.{broken}",
            param="model",
        )

    def _names(self, task: Task | None = None) -> str:
        return ", ".join(model.source.id for model in self._able(task)) or "none"

    async def _sweep(self, idle_seconds: float) -> None:
        while True:
            await asyncio.sleep(min(idle_seconds / 4, 5))
            await self._loader.unload_idle(idle_seconds)


def _current(known: Model | None, found: Offer | ModelError) -> Model | ModelError:
    """Files that were replaced are a new model. Until they are whole, a loaded one goes on."""
    loaded = known if known and known.worker else None
    if isinstance(found, ModelError):
        return loaded or found
    revision = revision_of(found.source)
    if known and (known.source, known.revision) == (found.source, revision):
        return known
    return loaded if loaded and is_half_written(found.source) else Model(found, revision)

"""The models that the server offers, and which of them a request means.

A request's `model` is only ever a key of this table: never a path, and never a download.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from stoker.core.errors import InvalidRequestError, ModelError, ModelNotFoundError
from stoker.core.requests import ChatRequest, CompletionRequest
from stoker.runtime.generation import Generation
from stoker.runtime.loader import Loader
from stoker.runtime.model import Model
from stoker.runtime.offer import Offer
from stoker.runtime.worker import Worker

log = logging.getLogger(__name__)

ANY_NAME = "*"
Offers = Mapping[str, Offer | ModelError]


@dataclass(frozen=True, slots=True)
class PoolOptions:
    memory: int
    aliases: Mapping[str, str] = field(default_factory=dict)
    idle_seconds: float | None = None
    preload: str | None = None


class Pool:
    def __init__(self, discover: Callable[[], Offers], options: PoolOptions) -> None:
        """`discover` reads the disk. It is asked again whenever the answer might be news."""
        self._discover = discover
        self._options = options
        self._loader = Loader(options.memory)
        self._models: dict[str, Model] = {}
        self._sweeping: asyncio.Task[None] | None = None
        self._refreshing = asyncio.Lock()
        self.broken: dict[str, str] = {}
        """What was found but cannot be served, with the reason."""

    @property
    def models(self) -> list[Model]:
        return list(self._models.values())

    @property
    def aliases(self) -> dict[str, Model]:
        pairs = self._options.aliases.items()
        return {
            alias: self._models[name]
            for alias, name in pairs
            if name in self._models and alias != ANY_NAME
        }

    async def start(self) -> None:
        await self.refresh()
        if self._options.idle_seconds:
            self._sweeping = asyncio.create_task(self._sweep(self._options.idle_seconds))
        if self._options.preload:
            try:
                await self._load(await self.find(self._options.preload))
            except ModelError as error:
                if len(self._models) <= 1:
                    raise
                log.warning("%s", error)

    async def stop(self) -> None:
        if self._sweeping:
            self._sweeping.cancel()
        await self._loader.close()

    async def refresh(self) -> None:
        async with self._refreshing:
            offers = await asyncio.to_thread(self._discover)
        broken = {
            name: str(offer) for name, offer in offers.items() if isinstance(offer, ModelError)
        }
        for name, reason in broken.items() - self.broken.items():
            log.warning("Cannot serve %s: %s", name, reason)
        self.broken = broken
        self._models = {
            name: self._model_for(offer)
            for name, offer in offers.items()
            if isinstance(offer, Offer)
        }

    async def find(self, name: str | None) -> Model:
        name = self._options.aliases.get(name or "", name)
        known = self._models.get(name or "")
        if not (known and known.worker):
            await self.refresh()
        if name not in self._models and name not in self.broken:
            name = self._options.aliases.get(ANY_NAME, name)
        if not name:
            return self._only_model()
        if name in self.broken:
            raise ModelError(f"Cannot serve {name}: {self.broken[name]}", param="model")
        if name not in self._models:
            raise ModelNotFoundError(
                f"The model {name[:200]!r} is not served here. The models are: {self._names()}. "
                "For a client whose model name is fixed, start Stoker with --alias NAME=MODEL.",
                param="model",
            )
        return self._models[name]

    @asynccontextmanager
    async def generate(self, request: ChatRequest | CompletionRequest) -> AsyncIterator[Generation]:
        """Entering admits the request or raises. Leaving cancels whatever is left of it."""
        model = await self.find(request.model)
        with model.in_use():
            planner = await (
                model.chat_planner() if isinstance(request, ChatRequest) else model.planner()
            )
            worker = await self._load(model)
            order = await asyncio.to_thread(planner.plan, request, worker.limits)
            inbox = worker.submit(order.jobs)
            try:
                yield Generation(model.source.id, order, inbox)
            finally:
                worker.cancel(order.jobs)

    async def _load(self, model: Model) -> Worker:
        return await self._loader.load(model, alone=len(self._models) == 1)

    def _model_for(self, offer: Offer) -> Model:
        """A file that was replaced is a new model. The old one is unloaded like any idle one."""
        known = self._models.get(offer.source.id)
        return known if known and known.source == offer.source else Model(offer)

    def _only_model(self) -> Model:
        if len(self._models) != 1:
            raise InvalidRequestError(
                f"Set `model`. The models are: {self._names()}.", param="model"
            )
        return self.models[0]

    def _names(self) -> str:
        return ", ".join(self._models) or "none"

    async def _sweep(self, idle_seconds: float) -> None:
        while True:
            await asyncio.sleep(min(idle_seconds / 4, 5))
            await self._loader.unload_idle(idle_seconds)

"""Assembles the parts that serve models, and starts and stops them."""

import asyncio
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from stoker.core.errors import ModelError
from stoker.core.media_hosts import MediaHosts
from stoker.runtime.admission import Admission
from stoker.runtime.image_reader import ImageReader
from stoker.runtime.loader import Loader, StartWorker
from stoker.runtime.machine import usable_cores
from stoker.runtime.manager import Manager, Storage
from stoker.runtime.pipeline import Pipeline
from stoker.runtime.registry import Companion, Discovered, Registry
from stoker.runtime.time_slicer import CpuTimeSlicer
from stoker.runtime.worker import Worker

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 0.5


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
    storage: Storage | None = None
    """Given if requests may download, delete and unload models."""
    media_hosts: MediaHosts = field(default_factory=MediaHosts)


class Pool:
    def __init__(
        self,
        discover: Callable[[], Discovered],
        options: PoolOptions,
        start_worker: StartWorker | None = None,
    ) -> None:
        """Without `start_worker`, each worker is a process."""
        start_worker = start_worker or partial(Worker.start, stall_seconds=options.stall_seconds)
        self._options = options
        self._time_slicer = CpuTimeSlicer(usable_cores())
        self._tasks: list[asyncio.Task[None]] = []
        self.loader = Loader(options.memory, self._time_slicer, start_worker, options.idle_seconds)
        self.registry = Registry(
            discover,
            self.loader.retire,
            aliases=options.aliases,
            stand_ins=options.stand_ins,
            companion=options.companion,
        )
        self.admission = Admission(options.max_queue, options.queue_seconds)
        images = ImageReader(options.media_hosts)
        self.pipeline = Pipeline(self.registry, self.admission, self.loader, images)
        self.manager = options.storage and Manager(options.storage, self.registry)

    async def start(self) -> None:
        await self.registry.refresh()
        self._tasks.append(asyncio.create_task(self._time_slicer.run()))
        if self._options.idle_seconds or self.manager:
            self._tasks.append(asyncio.create_task(self._sweep()))
        if self._options.preload:
            await self._preload(self._options.preload)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self.manager:
            self.manager.close()
        await self.loader.close()

    async def _preload(self, name: str) -> None:
        """A failure stops the start only if there is no other model but the companion."""
        try:
            await self.pipeline.load(await self.registry.find(name))
            for model in self.registry.models:  # No person has used it, so jobs need not wait.
                model.last_ordinary_use = -math.inf
        except ModelError as error:
            companion = self._options.companion
            names = {model.source.id for model in self.registry.models if not model.config.implied}
            if not names - {name, companion and companion.name}:
                raise
            log.warning("%s", error)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            await self.loader.unload_expired()

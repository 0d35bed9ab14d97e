"""Models of their own to requests, which another model's worker runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from stoker.core.models import ModelCard
from stoker.core.tokenizer import Tokenizer
from stoker.runtime.model import Model, State
from stoker.runtime.revision import Revision
from stoker.runtime.serving_config import ServingConfig
from stoker.runtime.worker import Worker


class Derived(Model):
    base: Model

    def __init__(self, config: ServingConfig, revision: Revision, base: Model) -> None:
        super().__init__(config, revision)
        self.base = base

    @property
    def context(self) -> int | None:
        return self.host.context

    @property
    def state(self) -> State:
        return "restarting" if self.host.state == "restarting" else super().state

    @contextmanager
    def in_use(self, *, low_priority: bool = False) -> Iterator[None]:
        with self.base.in_use(low_priority=low_priority), super().in_use(low_priority=low_priority):
            yield

    async def has_changed(self) -> bool:
        return await super().has_changed() or await self.base.has_changed()

    async def _load_tokenizer(self) -> tuple[Tokenizer, ModelCard]:
        """The base's own defaults are left out, but the worker's grammars have its end tokens."""
        ends = (await self.base.processor()).card.end_tokens
        tokenizer, card = await self.base.read_tokenizer()
        return tokenizer, replace(card, end_tokens=ends)


class Preset(Derived):
    """Its base with other defaults. It counts as loaded from its first use until the base goes."""

    @property
    def worker(self) -> Worker | None:
        return self._worker if self._worker is self.base.worker else None

    @worker.setter
    def worker(self, worker: Worker | None) -> None:
        self._worker = worker

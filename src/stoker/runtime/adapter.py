"""One revision of a LoRA adapter: a model of its own to requests, which its base's worker runs."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from stoker.backends.adapters import check_adapter
from stoker.core.errors import ModelError
from stoker.core.models import ModelCard
from stoker.core.tokenizer import Tokenizer
from stoker.runtime.model import Model, State
from stoker.runtime.revision import Revision
from stoker.runtime.serving_config import ServingConfig
from stoker.tokenizer.adapter import adapt


class Adapter(Model):
    """It has a `worker` only while its own weights are loaded there."""

    def __init__(self, config: ServingConfig, revision: Revision, base: Model) -> None:
        super().__init__(config, revision)
        assert config.source.adapter is not None
        self.memory = config.source.adapter.memory
        self._base = base

    @property
    def host(self) -> Model:
        return self._base

    @property
    def context(self) -> int | None:
        return self.host.context

    @property
    def state(self) -> State:
        return "restarting" if self.host.state == "restarting" else super().state

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self.host.in_use(), super().in_use():
            yield

    async def has_changed(self) -> bool:
        return await super().has_changed() or await self.host.has_changed()

    async def read_descriptions(self) -> frozenset[int]:
        """A loaded base has a back end already, and its worker checks that the two fit."""
        if not self.host.worker:
            base = self.host.config
            try:
                await asyncio.to_thread(check_adapter, self.source, base.source, base.options)
            except ModelError as error:
                raise type(error)(f"Cannot load {self.source.id}. {error}") from None
        return await super().read_descriptions()

    async def _read_tokenizer(self) -> tuple[Tokenizer, ModelCard]:
        base = await self.host.processor()
        return await asyncio.to_thread(adapt, self.source.path, base.tokenizer, base.card)

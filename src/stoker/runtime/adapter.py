"""One revision of a LoRA adapter: a model of its own to requests, which its base's worker runs."""

import asyncio

from stoker.backends.adapters import check_adapter
from stoker.core.errors import ModelError
from stoker.core.models import ModelCard
from stoker.core.tokenizer import Tokenizer
from stoker.runtime.derived import Derived
from stoker.runtime.model import Model
from stoker.runtime.revision import Revision
from stoker.runtime.serving_config import ServingConfig
from stoker.tokenizer.adapter import adapt


class Adapter(Derived):
    """It has a `worker` only while its own weights are loaded there."""

    def __init__(self, config: ServingConfig, revision: Revision, base: Model) -> None:
        super().__init__(config, revision, base)
        assert config.source.adapter is not None
        self.memory = config.source.adapter.memory

    async def read_descriptions(self) -> frozenset[int]:
        """A loaded base has a back end already, and its worker checks that the two fit."""
        if not self.host.worker:
            base = self.host.config
            try:
                await asyncio.to_thread(check_adapter, self.source, base.source, base.options)
            except ModelError as error:
                raise type(error)(f"Cannot load {self.source.id}. {error}") from None
        return await super().read_descriptions()

    async def _load_tokenizer(self) -> tuple[Tokenizer, ModelCard]:
        if self.source.modelfile:  # It has all its own defaults.
            return await super()._load_tokenizer()
        base = await self.base.processor()
        return await asyncio.to_thread(adapt, self.source.path, base.tokenizer, base.card)

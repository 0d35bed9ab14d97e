"""The models that the server offers, and which of them a request means."""

import asyncio
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager

from stoker.core.errors import InvalidRequestError, ModelNotFoundError
from stoker.core.requests import ChatRequest, CompletionRequest
from stoker.runtime.generation import Generation
from stoker.runtime.messages import Load
from stoker.runtime.model import Model


class Pool:
    def __init__(self, loads: Iterable[Load]) -> None:
        self._models = {load.source.id: Model(load) for load in loads}

    @property
    def models(self) -> list[Model]:
        return list(self._models.values())

    def find(self, name: str | None) -> Model:
        offered = ", ".join(self._models)
        if not name:
            if len(self._models) > 1:
                raise InvalidRequestError(f"Set `model` to one of: {offered}.", param="model")
            return self.models[0]
        if name not in self._models:
            raise ModelNotFoundError(
                f"The model {name[:200]!r} is not served here. The models are: {offered}. For a "
                "client whose model name is fixed, start Stoker with --alias NAME=MODEL.",
                param="model",
            )
        return self._models[name]

    def generate(
        self, request: ChatRequest | CompletionRequest
    ) -> AbstractAsyncContextManager[Generation]:
        return self.find(request.model).generate(request)

    async def start(self) -> None:
        for model in self.models:
            await model.start()

    async def stop(self) -> None:
        await asyncio.gather(*(model.stop() for model in self.models))

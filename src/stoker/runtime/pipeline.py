"""A request's way to a worker: find its model, queue, load, process the input, submit."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial

from stoker.core.backend import Limits
from stoker.core.encoder import EmbeddingRequest, EncoderLimits, EncoderResult, RerankRequest
from stoker.core.models import Task
from stoker.core.requests import ChatRequest, CompletionRequest
from stoker.runtime.admission import Admission
from stoker.runtime.generation import Generation
from stoker.runtime.loader import Loader
from stoker.runtime.model import Model
from stoker.runtime.offload import offload
from stoker.runtime.registry import Registry
from stoker.runtime.worker import Worker


class Pipeline:
    """`size` is about how many bytes a request has, and chooses the thread that tokenises it."""

    def __init__(self, registry: Registry, admission: Admission, loader: Loader) -> None:
        self._registry = registry
        self._admission = admission
        self._loader = loader

    @asynccontextmanager
    async def generate(
        self, request: ChatRequest | CompletionRequest, owner: str, size: int
    ) -> AsyncIterator[Generation]:
        """Entering admits the request or raises. Leaving cancels whatever is left of it."""
        model = await self._registry.find(request.model, "generation")
        request = replace(request, options=replace(request.options, owner=owner))
        is_chat = isinstance(request, ChatRequest)
        with model.in_use(), ExitStack() as leaving:
            async with self._admission.enqueue(model.host, owner) as place:
                processor = await (model.chat_processor() if is_chat else model.processor())
                worker = await self.load(model)
                assert isinstance(worker.limits, Limits)
                processed = await offload(size, partial(processor.process, request, worker.limits))
                inbox = worker.router.submit(
                    [replace(each, adapter=model.adapter_key) for each in processed.engine_requests]
                )
                leaving.callback(worker.router.cancel, inbox)
                self._admission.start_timeout(place)
                await inbox.until_admitted()
            yield Generation(model.source.id, processed, inbox)

    async def encode(
        self, request: EmbeddingRequest | RerankRequest, owner: str, size: int
    ) -> EncoderResult:
        """Cancelling it drops whatever is left of the request."""
        task: Task = "rerank" if isinstance(request, RerankRequest) else "embedding"
        model = await self._registry.find(request.model, task)
        with model.in_use():
            async with self._admission.enqueue(model, owner):
                processor = await model.text_processor()
                worker = await self.load(model)
                assert isinstance(worker.limits, EncoderLimits)
                processed = await offload(size, partial(processor.process, request, worker.limits))
                vectors = await worker.router.encode(processed.texts, worker.limits.width)
                return processor.finish(request, processed, vectors)

    async def load(self, model: Model) -> Worker:
        alone = len({each.host for each in self._registry.models_for("generation")}) == 1
        return await self._loader.load(model, alone=alone)

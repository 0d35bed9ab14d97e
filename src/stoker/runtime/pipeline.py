"""A request's way to a worker: find its model, queue, load, process the input, submit."""

import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial

from stoker.chat.prompt import Prompt
from stoker.core.backend import Limits
from stoker.core.encoder import EmbeddingRequest, EncoderLimits, EncoderResult, RerankRequest
from stoker.core.models import Task
from stoker.core.requests import ChatRequest, CompletionRequest
from stoker.core.speech import TranscriptionRequest
from stoker.runtime.admission import Admission, Place, QueueFullError
from stoker.runtime.generation import Generation
from stoker.runtime.image_reader import ImageReader, without_unseen
from stoker.runtime.loader import Loader, unloaded
from stoker.runtime.model import Model
from stoker.runtime.offload import offload, offloading_at_low_priority
from stoker.runtime.registry import Registry
from stoker.runtime.transcription import Transcription, open_recording
from stoker.runtime.worker import Worker


class Pipeline:
    """`size` is about how many bytes a request has, and chooses the thread that tokenises it.

    `keep_alive` sets the seconds for which the model's worker may idle, from this request on.
    """

    def __init__(
        self, registry: Registry, admission: Admission, loader: Loader, images: ImageReader
    ) -> None:
        self._registry = registry
        self._admission = admission
        self._loader = loader
        self._images = images

    @asynccontextmanager
    async def generate(
        self,
        request: ChatRequest | CompletionRequest,
        owner: str,
        size: int,
        keep_alive: float | None = None,
    ) -> AsyncIterator[Generation]:
        """Entering admits the request or raises. Leaving cancels whatever is left of it."""
        model = await self._registry.find(request.model, "generation")
        request = replace(request, options=replace(request.options, owner=owner))
        is_chat = isinstance(request, ChatRequest)
        low_priority = request.options.low_priority
        with model.in_use(low_priority=low_priority), ExitStack() as leaving:
            async with self._enqueue(model.host, owner, low_priority=low_priority) as place:
                began = time.perf_counter()
                processor = await (model.chat_processor() if is_chat else model.processor())
                request = await without_unseen(request, processor.sight, size)
                worker = await self.load(model, keep_alive, low_priority=low_priority)
                load_seconds = time.perf_counter() - began
                assert isinstance(worker.limits, Limits)
                process = partial(processor.process, limits=worker.limits)
                sight = processor.sight.within(worker.limits)
                processed = await self._images.read(request, sight, size, process)
                if low_priority and model.worker is not worker:
                    raise unloaded(model)
                inbox = worker.router.submit(
                    [replace(each, adapter=model.adapter_key) for each in processed.engine_requests]
                )
                leaving.callback(worker.router.cancel, inbox)
                if place:
                    self._admission.start_timeout(place)
                await inbox.until_admitted()
            yield Generation(model.source.id, processed, inbox, load_seconds)

    async def encode(
        self,
        request: EmbeddingRequest | RerankRequest,
        owner: str,
        size: int,
        keep_alive: float | None = None,
    ) -> EncoderResult:
        """Cancelling it drops whatever is left of the request."""
        task: Task = "rerank" if isinstance(request, RerankRequest) else "embedding"
        model = await self._registry.find(request.model, task)
        low_priority = isinstance(request, EmbeddingRequest) and request.low_priority
        with model.in_use(low_priority=low_priority):
            async with self._enqueue(model, owner, low_priority=low_priority):
                began = time.perf_counter()
                processor = await model.text_processor()
                worker = await self.load(model, keep_alive, low_priority=low_priority)
                load_seconds = time.perf_counter() - began
                assert isinstance(worker.limits, EncoderLimits)
                processed = await offload(size, partial(processor.process, request, worker.limits))
                if low_priority and model.worker is not worker:
                    raise unloaded(model)
                vectors = await worker.router.encode(
                    processed.texts, worker.limits.width, low_priority=low_priority
                )
                result = processor.finish(request, processed, vectors)
                return replace(result, load_seconds=load_seconds)

    async def prompt(self, model: Model, request: ChatRequest, size: int) -> Prompt:
        """The prompt that a chat would be given, however long. It loads no weights."""
        processor = await model.chat_processor()
        limits = (worker := model.host.worker) and worker.limits
        vocabulary = limits.vocabulary if isinstance(limits, Limits) else None

        def render(chat: ChatRequest) -> Prompt:
            prompt = processor.prompter.prompt(chat, vocabulary=vocabulary)
            return replace(prompt, ignored=chat.ignored + prompt.ignored)

        return await self._images.read(request, processor.sight.within(limits), size, render)

    async def expect_recording(self, owner: str) -> None:
        """Raises if no model would take it, so that an upload is not stored in vain."""
        if not self._registry.models_for("transcription"):
            await self._registry.refresh()
        models = self._registry.models_for("transcription")
        if not models:
            raise self._registry.lacking("transcription")
        if all(self._admission.would_refuse(model, owner) for model in models):
            raise QueueFullError

    @asynccontextmanager
    async def transcribe(
        self, request: TranscriptionRequest, owner: str
    ) -> AsyncIterator[Transcription]:
        """Entering admits the request or raises. Leaving cancels whatever is left of it."""
        model = await self._registry.find(request.model, "transcription")
        async with AsyncExitStack() as leaving:
            leaving.enter_context(model.in_use())
            async with self._admission.enqueue(model, owner) as place:
                began = time.perf_counter()
                process = partial((await model.speech_processor()).process, request, owner)
                first, ignored = await offload(len(request.prompt), process)
                recording = await leaving.enter_async_context(open_recording(request.audio))
                await self.load(model)
                transcription = Transcription(model.source.id, ignored, time.perf_counter() - began)
                self._admission.start_timeout(place)
                await leaving.enter_context(model.recordings.join(owner)).wait()
            worker = await self.load(model)  # It may have been replaced during the wait.
            async with transcription.running(recording, first, worker.router.transcribe):
                yield transcription

    async def load(
        self, model: Model, keep_alive: float | None = None, *, low_priority: bool = False
    ) -> Worker:
        alone = len({each.host for each in self._registry.models_for("generation")}) == 1
        with model.in_use(low_priority=low_priority):
            worker = await self._loader.load(model, alone=alone, low_priority=low_priority)
            if keep_alive is not None:
                model.host.keep_alive = keep_alive
            return worker

    @asynccontextmanager
    async def _enqueue(
        self, model: Model, owner: str, *, low_priority: bool
    ) -> AsyncIterator[Place | None]:
        """A low-priority request takes no place, and no thread that an ordinary one needs."""
        if low_priority:
            with offloading_at_low_priority():
                yield None
        else:
            async with self._admission.enqueue(model, owner) as place:
                yield place

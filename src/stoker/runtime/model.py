"""One revision of a model in the registry, loaded or not."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeAlias

from stoker.chat.families import with_family_template
from stoker.chat.turn_ends import with_turn_ends
from stoker.core.engine import EngineStats
from stoker.core.errors import InvalidRequestError
from stoker.core.models import ModelCard
from stoker.core.tokenizer import Tokenizer
from stoker.runtime.history import History
from stoker.runtime.input_processor import InputProcessor
from stoker.runtime.recordings import Recordings
from stoker.runtime.revision import Revision, revision_of
from stoker.runtime.serving_config import ServingConfig
from stoker.runtime.sight import find_sight
from stoker.runtime.speech_processor import SpeechProcessor
from stoker.runtime.text_processor import TextProcessor
from stoker.runtime.worker import Worker
from stoker.tokenizer import load_tokenizer

State: TypeAlias = Literal["unloaded", "loading", "ready", "stuck", "restarting"]


class Model:
    base: "Model | None" = None
    """What an adapter or a preset is over."""

    def __init__(self, config: ServingConfig, revision: Revision) -> None:
        self.config = config
        self.source = config.source
        self.revision = revision
        self.retired = False
        """Whether it has left the registry, because its files were removed or replaced."""
        self.history = History()
        self.users = 0
        """Ordinary ones. Only they keep it from being unloaded."""
        self.low_priority_users = 0
        self.last_used = time.monotonic()
        self.last_ordinary_use = -math.inf
        self.last_claim = 0
        """The memory that it needed when it was last loaded or refused."""
        self.keep_alive: float | None = None
        """How long its worker may idle, if a request has said. Forgotten when that is unloaded."""
        self.loading: asyncio.Task[Worker] | None = None
        self.adapter_key = ""
        """For its engine requests. Only an adapter has one, once it is loaded."""
        self.adapters_memory = 0
        """What all the adapters over it would add to its worker."""
        self.recordings = Recordings()
        self._worker: Worker | None = None
        self._as_read: tuple[Tokenizer, ModelCard] | None = None
        self._processor: InputProcessor | None = None
        self._text_processor: TextProcessor | None = None
        self._speech_processor: SpeechProcessor | None = None
        self._reading = asyncio.Lock()
        self._unused = asyncio.Event()

    @property
    def host(self) -> "Model":
        """The model that its worker was started for: the last of its bases, or else itself."""
        return self.base.host if self.base else self

    @property
    def worker(self) -> Worker | None:
        return self._worker if self._worker and self._worker.alive else None

    @worker.setter
    def worker(self, worker: Worker | None) -> None:
        self._worker = worker

    @property
    def context(self) -> int | None:
        """What it has or last had; before that, what it would have if memory allows."""
        if self._worker:
            return self._worker.limits.context
        return self.config.options.context or self.source.context

    @property
    def state(self) -> State:
        if self.worker:
            return "stuck" if self.worker.stuck else "ready"
        if self.history.down:
            return "restarting"
        return "loading" if self.loading and not self.loading.done() else "unloaded"

    @property
    def stats(self) -> EngineStats:
        if self.source.task == "transcription":
            return EngineStats(running=self.recordings.running, waiting=self.recordings.waiting)
        return self.worker.router.stats if self.worker else EngineStats()

    @property
    def running(self) -> int:
        if self.source.task == "transcription":
            return self.recordings.running
        return self.worker.router.running if self.worker else 0

    @contextmanager
    def in_use(self, *, low_priority: bool = False) -> Iterator[None]:
        self.users += not low_priority
        self.low_priority_users += low_priority
        try:
            yield
        finally:
            self.users -= not low_priority
            self.low_priority_users -= low_priority
            self.last_used = time.monotonic()
            if not low_priority:
                self.last_ordinary_use = self.last_used
            if not self.users:
                self._unused.set()

    async def until_unused(self) -> None:
        while self.users:
            self._unused.clear()
            await self._unused.wait()

    async def has_changed(self) -> bool:
        return await asyncio.to_thread(revision_of, self.source) != self.revision

    async def read_descriptions(self) -> frozenset[int]:
        """Done before the weights are loaded, as it is quicker to fail. Returns the end tokens."""
        if self.source.task == "generation":
            return (await self.processor()).card.end_tokens
        speech = self.source.task == "transcription"
        await (self.speech_processor() if speech else self.text_processor())
        return frozenset()

    async def speech_processor(self) -> SpeechProcessor:
        async with self._reading:
            if self._speech_processor is None:
                self._speech_processor = await asyncio.to_thread(SpeechProcessor, self.source)
        return self._speech_processor

    async def text_processor(self) -> TextProcessor:
        async with self._reading:
            if self._text_processor is None:
                self._text_processor = await asyncio.to_thread(TextProcessor, self.config)
        return self._text_processor

    async def processor(self) -> InputProcessor:
        """The tokenizer and template, which need no worker."""
        tokenizer, card = await self.read_tokenizer()
        async with self._reading:
            if self._processor is None:
                self._processor = await asyncio.to_thread(self._make_processor, tokenizer, card)
            return self._processor

    async def is_for_chat(self) -> bool:
        return bool(self.source.modelfile or (await self.processor()).card.templates)

    async def chat_processor(self) -> InputProcessor:
        if self.source.task == "transcription":
            raise InvalidRequestError(
                f"{self.source.id} is a speech-to-text model, and reads no conversation.",
                param="model",
            )
        processor = await self.processor()
        if (modelfile := self.source.modelfile) and not processor.card.templates:
            what = f"renderer {modelfile.renderer!r}" if modelfile.renderer else "Go template"
            raise InvalidRequestError(
                f"{self.source.id} carries only Ollama's {what}, and Stoker has no Jinja template "
                "that is sure to match it. Give it a `template` in stoker.toml, or send raw "
                "prompts.",
                param="model",
            )
        return processor

    async def read_tokenizer(self) -> tuple[Tokenizer, ModelCard]:
        """As the model's files have them, before any setting."""
        async with self._reading:
            self._as_read = self._as_read or await self._load_tokenizer()
            return self._as_read

    def release_tokenizer(self) -> None:
        """Unless the model is loaded or in use. It is read again when it is next needed."""
        if not (self.worker or self.users):
            self._as_read = self._processor = None
        if self.base:
            self.base.release_tokenizer()

    async def _load_tokenizer(self) -> tuple[Tokenizer, ModelCard]:
        return await asyncio.to_thread(load_tokenizer, self.source)

    def _adapters(self) -> list[Path]:
        """Its own, and those of its bases."""
        inherited = self.base._adapters() if self.base else []
        return [self.source.path, *inherited] if self.source.adapter else inherited

    def _make_processor(self, tokenizer: Tokenizer, card: ModelCard) -> InputProcessor:
        defaults = self.config.defaults
        if self.source.modelfile and not defaults.template:
            card = with_family_template(card, self.source.modelfile, tokenizer)
        card = defaults.amend(card)
        sight = find_sight(self.host.source, self._adapters(), tokenizer)
        return InputProcessor(tokenizer, with_turn_ends(card, tokenizer), sight)

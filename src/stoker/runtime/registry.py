"""Which models exist, under which names, and which of them a request means.

A request's `model` is only ever a key of this table: never a path, and never a download.
"""

import asyncio
import logging
import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeAlias

from stoker.core.errors import InvalidRequestError, ModelError, ModelNotFoundError
from stoker.core.models import Task
from stoker.core.names import meant, only_quantisation
from stoker.runtime.adapter import Adapter
from stoker.runtime.derived import Preset
from stoker.runtime.model import Model
from stoker.runtime.revision import ModelChangedError, is_half_written, revision_of
from stoker.runtime.serving_config import ServingConfig

log = logging.getLogger(__name__)

Discovered: TypeAlias = Mapping[str, ServingConfig | ModelError]

_KINDS: dict[Task, str] = {
    "generation": "a language model",
    "embedding": "an embedding model",
    "rerank": "a reranking model",
    "transcription": "a speech-to-text model",
}
_SPEECH_ROUTE = " Recordings go to POST /v1/audio/transcriptions."
_OPENAI_SPEECH = re.compile(r"whisper-1|gpt-(4o-(mini-)?)?transcribe(-[\d-]+)?")
"""Most clients have one of these built in, so they mean a server's only speech model."""


@dataclass(frozen=True, slots=True)
class Companion:
    """An embedding model that nobody named, so the start neither waits for it nor depends on it."""

    name: str
    downloaded: Future[None]


class Registry:
    def __init__(
        self,
        discover: Callable[[], Discovered],
        retire: Callable[[Model], None],
        *,
        aliases: Mapping[str, str],
        stand_ins: tuple[str, ...],
        companion: Companion | None,
    ) -> None:
        """`discover` reads the disk, and is called again whenever its answer may have changed.

        `retire` is told of each model that is removed or replaced.
        """
        self._discover = discover
        self._retire = retire
        self._aliases = aliases
        self._stand_ins = stand_ins
        self._companion = companion
        self._models: dict[str, Model] = {}
        self._refreshing = asyncio.Lock()
        self._surveys_begun = self._last_survey = 0
        self.broken: dict[str, str] = {}
        """What was found but cannot be served, with the reason."""

    @property
    def models(self) -> list[Model]:
        return list(self._models.values())

    @property
    def hosts(self) -> list[Model]:
        """The models that have a worker of their own when loaded: all but adapters and presets."""
        return [model for model in self.models if model.host is model]

    @property
    def aliases(self) -> dict[str, Model]:
        pairs = self._aliases.items()
        return {alias: self._models[name] for alias, name in pairs if name in self._models}

    def models_for(self, task: Task | None) -> list[Model]:
        return [model for model in self.models if task in (None, model.source.task)]

    def spelling(self, name: str) -> str:
        """The id or the alias that a name is a spelling of, or else the name."""
        known = dict.fromkeys([*self._models, *self.broken, *self._aliases])
        return meant(name, known) or only_quantisation(name, known) or name

    def resolve(self, name: str) -> str:
        name = self.spelling(name)
        return self._aliases.get(name, name)

    async def refresh(self) -> None:
        """Callers that wait together share the next survey of the disk."""
        wanted = self._surveys_begun + 1
        async with self._refreshing:
            if self._last_survey < wanted:
                self._surveys_begun += 1
                self._adopt(await asyncio.to_thread(self._survey))
                self._last_survey = self._surveys_begun

    async def find(
        self, name: str | None, task: Task | None = None, *, stand_in: bool = True
    ) -> Model:
        """With no name, takes the one model that can do the task."""
        known = self._models.get(self.resolve(name or ""))
        if not (known and known.worker) or await known.has_changed():
            if task == "embedding" and self._companion:
                await asyncio.shield(asyncio.wrap_future(self._companion.downloaded))
            await self.refresh()
        name = name and self.resolve(name)
        if name in self.broken:
            raise ModelError(f"Cannot serve {name}: {self.broken[name]}", param="model")
        model = self._models.get(name or "") or (
            self._stand_in(task or "generation") if stand_in else None
        )
        if model is None and name and not self._means_the_only(name, task):
            names = self._names(task if task == "transcription" else None)
            raise ModelNotFoundError(
                f"The model {name[:200]!r} is not served here. The models are: {names}. "
                "`stoker pull` downloads others, and --all-models serves all that are here. For a "
                "client whose model name is fixed, start Stoker with --alias NAME=MODEL.",
                param="model",
            )
        if model and task and model.source.task != task:
            hint = _SPEECH_ROUTE if model.source.task == "transcription" else ""
            raise InvalidRequestError(
                f"{model.source.id} is {_KINDS[model.source.task]}, and this route needs "
                f"{_KINDS[task]}. Of those, the server has: {self._names(task)}.{hint}",
                param="model",
            )
        return model or self._only_model(task)

    def lacking(self, task: Task) -> InvalidRequestError:
        broken = "".join(f" Cannot serve {name}: {why}" for name, why in self.broken.items())
        return InvalidRequestError(
            f"This route needs {_KINDS[task]}, and the server has none. Name one to "
            f"`stoker serve`.{broken}",
            param="model",
        )

    def _survey(self) -> dict[str, Model | ModelError]:
        found = self._discover()
        current: dict[str, Model | ModelError] = {}

        def settle(name: str) -> Model | ModelError:
            if name not in current:
                config = found[name]
                base = config.base if isinstance(config, ServingConfig) else None
                current[name] = _current(
                    self._models.get(name), config, settle(base) if base else None
                )
            return current[name]

        ordered = {name: settle(name) for name in found}
        for name, adapter in current.items():
            # One that stays while its files are being written keeps its base, or goes with it.
            host = adapter.host if isinstance(adapter, Adapter) else None
            if host and ordered.setdefault(host.source.id, host) is not host:
                ordered[name] = ModelChangedError(name)
        return ordered

    def _adopt(self, current: dict[str, Model | ModelError]) -> None:
        before = self._models
        self._models = {name: each for name, each in current.items() if isinstance(each, Model)}
        for name, model in before.items():
            if self._models.get(name) is not model:
                self._retire(model)
        adapters = [model for model in self.models if isinstance(model, Adapter)]
        for host in self.hosts:
            host.adapters_memory = sum(each.memory for each in adapters if each.host is host)
        broken = {name: str(each) for name, each in current.items() if isinstance(each, ModelError)}
        for name, reason in broken.items() - self.broken.items():
            log.warning("Cannot serve %s: %s", name, reason)
        self.broken = broken

    def _means_the_only(self, name: str, task: Task | None) -> bool:
        is_openais = task == "transcription" and _OPENAI_SPEECH.fullmatch(name)
        return bool(is_openais) and len(self.models_for(task)) < 2

    def _stand_in(self, task: Task) -> Model | None:
        return next(
            (model for model in self.models_for(task) if model.source.id in self._stand_ins), None
        )

    def _only_model(self, task: Task | None) -> Model:
        able = self.models_for(task) if task else self.models_for("generation") or self.models
        able = [model for model in able if not model.config.implied]
        if len(able) == 1:
            return able[0]
        if able or not task:
            raise InvalidRequestError(
                f"Set `model`. The models are: {self._names(task)}.", param="model"
            )
        raise self.lacking(task)

    def _names(self, task: Task | None = None) -> str:
        return ", ".join(model.source.id for model in self.models_for(task)) or "none"


def _current(
    known: Model | None, found: ServingConfig | ModelError, base: Model | ModelError | None
) -> Model | ModelError:
    """Replaced files are a new model. A loaded one stays until they are fully written."""
    if isinstance(base, ModelError):
        return base
    if known and isinstance(found, ServingConfig) and known.base is not base:
        known = None
    loaded = known if known and known.worker and not isinstance(known, Preset) else None
    if isinstance(found, ModelError):
        return loaded or found
    revision = revision_of(found.source)
    if known and (known.source, known.revision) == (found.source, revision):
        return known
    if loaded and is_half_written(found.source):
        return loaded
    if base is None:
        return Model(found, revision)
    return (Preset if found.preset_of else Adapter)(found, revision, base)

"""How each model is served. `stoker.toml` overrides the flags, and they override a Modelfile."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from stoker.backends import check_before_download
from stoker.backends.encoder_choice import encoder_backends
from stoker.catalog import id_of
from stoker.catalog.projectors import takes_projector, with_projector
from stoker.cli.model_settings import ConfigFile, ModelSettings, read_config
from stoker.cli.modelfile_settings import ModelfileSettings, modelfile_settings
from stoker.cli.settings import DEFAULT_CONFIG, DEFAULT_MODEL, Settings
from stoker.core.errors import SettingsError, gibibytes
from stoker.core.models import EngineOptions, LoadOptions, ModelSource
from stoker.runtime.machine import usable_cores, usable_memory
from stoker.runtime.serving_config import Defaults, ServingConfig

_MEMORY_SHARE = 0.75
_RECOMMENDED = {DEFAULT_MODEL: Defaults(sampling={"temperature": 0.2, "top_p": 0.9})}
"""By its model card. Its files set nothing, and at a temperature of 1 it rambles."""


class Configurer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._threads = settings.threads or usable_cores()
        self.memory = settings.memory or int(usable_memory() * _MEMORY_SHARE)
        self.path = settings.config or DEFAULT_CONFIG
        self.file = (
            read_config(self.path) if settings.config or self.path.exists() else ConfigFile()
        )

    @cached_property
    def first_named(self) -> str | None:
        return next(map(id_of, self._settings.models), None)

    def configure(self, source: ModelSource, among: Collection[str]) -> ServingConfig:
        """`among` are the names of all that are served."""
        settings, own = self._settings, self.file.settings_of(source.id, among)
        engine = EngineOptions(
            step_seconds=settings.step_seconds,
            drafting=settings.drafting,
            disk_cache_bytes=settings.disk_cache_size if settings.disk_cache else 0,
        )
        if takes_projector(source):
            flag = settings.mmproj if source.id == self.first_named else None
            source = with_projector(source, own.mmproj or flag)
        modelfile = modelfile_settings(source)
        below = _RECOMMENDED.get(source.id) or modelfile.defaults
        return ServingConfig(
            replace(source, owner=own.owner or source.owner),
            self._load_options(source, own, modelfile),
            engine,
            defaults=own.defaults().over(below),
            truncate=settings.truncate_embeddings,
            prompts=own.prompts,
        )

    def load_options(self, source: ModelSource) -> LoadOptions:
        own = self.file.settings_of(source.id)
        return self._load_options(source, own, modelfile_settings(source))

    def preflight(self, source: ModelSource) -> None:
        """Refuses a download that these settings could not serve."""
        check_before_download(source, self.load_options(source))

    def _load_options(
        self, source: ModelSource, own: ModelSettings, modelfile: ModelfileSettings
    ) -> LoadOptions:
        settings = self._settings
        # An encoder has no KV cache, a short context and few back ends, so those flags may skip it.
        generates = source.task == "generation"
        hears = source.task == "transcription"
        takes_backend = generates or (
            not hears and settings.backend and settings.backend in encoder_backends(source)
        )
        context = own.context or (settings.context if generates else None)
        return LoadOptions(
            cache_dir=settings.cache_dir,
            threads=self._threads,
            memory=self.memory,
            context=context or modelfile.context,
            precision=own.precision or settings.precision,
            batch_tokens=own.batch_size,
            backend=own.backend or (settings.backend if takes_backend else None),
            device=own.device or (None if hears else settings.device),
            mlock=own.mlock,
            pooling=own.pooling,
            trust_model_code=settings.trust_model_code,
            weight_cache_bytes=settings.weight_cache_size,
            memory_budget=self.memory,
            kv_cache_bytes=own.kv_cache_size or (settings.kv_cache_size if generates else None),
        )

    def refuse_oversized_caches(self) -> None:
        sizes = {
            f"kv_cache_size of {name}": own.kv_cache_size for name, own in self.file.models.items()
        }
        for origin, size in ({"--kv-cache-size": self._settings.kv_cache_size} | sizes).items():
            if size and size >= self.memory:
                raise SettingsError(
                    f"{origin}: {gibibytes(size)} leaves nothing for the weights of the "
                    f"{gibibytes(self.memory)} that models may use. Lower it, or raise --memory."
                )

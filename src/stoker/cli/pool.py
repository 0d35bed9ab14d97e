"""From settings to the pool of models."""

import logging

from stoker.backends.adapters import check_adapter
from stoker.catalog.listing import Listing
from stoker.catalog.projectors import takes_projector
from stoker.cli.adapters import Bases
from stoker.cli.configs import Configurer
from stoker.cli.discovery import Discovery
from stoker.cli.drafts import find_drafts
from stoker.cli.model_settings import refuse_misplaced
from stoker.cli.served import ServedModels
from stoker.cli.settings import Settings
from stoker.core.errors import ModelError, SettingsError
from stoker.core.media_hosts import MediaHosts
from stoker.core.models import ModelSource
from stoker.core.names import meant
from stoker.runtime.pool import Pool, PoolOptions
from stoker.runtime.registry import Discovered
from stoker.runtime.serving_config import ServingConfig

log = logging.getLogger(__name__)

_ANY_NAME = "*"


def create_pool(settings: Settings) -> Pool:
    """Downloads the models that were named and are not yet here."""
    configurer = Configurer(settings)
    configurer.refuse_oversized_caches()
    served = ServedModels(settings, configurer)
    bases = _fetch_bases(settings, configurer, served)
    listing = bases.add_to(served.listing())
    named = {name: each for name, each in listing.items() if name in served.named}
    first = _first_servable(named, others=served.has_others)
    companion = served.find_companion() if served.by_default else None
    not_for_drafts = dict.fromkeys(["context", "backend", "kv_cache_size"])
    check_draft = Configurer(settings.model_copy(update=not_for_drafts)).preflight
    drafts = find_drafts(settings, configurer.file.models, named, check_draft)
    discovery = Discovery(served, configurer, bases, drafts)
    discovered = discovery.models()
    names = list(dict.fromkeys([*discovered, companion.name] if companion else discovered))
    _check_config(configurer, discovered, names)
    _check_projectors(settings, configurer, discovered)
    _warn_if_empty(settings, served, discovered)
    aliases, stand_ins = _aliases(settings.alias, [*names, *configurer.file.presets])
    _refuse_rivals([discovered.get(name) for name in stand_ins])
    options = PoolOptions(
        memory=configurer.memory,
        max_queue=settings.max_queue,
        queue_seconds=settings.queue_timeout,
        stall_seconds=settings.stall_seconds,
        aliases=aliases,
        idle_seconds=settings.idle_unload_seconds,
        preload=first,
        stand_ins=stand_ins,
        companion=companion,
        storage=served if settings.manage_models else None,
        media_hosts=MediaHosts(settings.allowed_media_domains),
    )
    return Pool(discovery.everything, options)


def _fetch_bases(settings: Settings, configurer: Configurer, served: ServedModels) -> Bases:
    def check(adapters: list[ModelSource], base: ModelSource) -> None:
        for adapter in adapters:
            check_adapter(adapter, base, configurer.load_options(base), tensors=False)
        configurer.preflight(base)

    named = served.named
    whole = all(isinstance(each, ModelSource) and not each.adapter for each in named.values())
    if settings.lora_base and whole and not served.has_others:
        raise SettingsError("--lora-base is for LoRA adapters, and none is named. Leave it out.")
    bases = Bases(settings.lora_base, settings.model_store)
    bases.fetch(named, check)
    return bases


def _check_config(configurer: Configurer, discovered: Discovered, names: list[str]) -> None:
    path, file = configurer.path, configurer.file
    for name in file.models:
        if not meant(name, names):
            log.warning("%s has settings for %s, which is not served.", path, name)
    for name, serving in discovered.items():
        if isinstance(serving, ServingConfig):
            source = serving.source
            refuse_misplaced(path, name, file.settings_of(name, names), source.task, source.adapter)
    for name in file.presets:
        if rival := meant(name, names):
            raise SettingsError(f"{path}: the preset {name} has the name of {rival}. Rename it.")


def _check_projectors(settings: Settings, configurer: Configurer, discovered: Discovered) -> None:
    chosen = {
        f"{configurer.path}: mmproj of {name}": (meant(name, discovered), own.mmproj)
        for name, own in configurer.file.models.items()
        if own.mmproj
    }
    if settings.mmproj:
        if not configurer.first_named:
            raise SettingsError("--mmproj is for the first model named, and none is. Name it.")
        chosen["--mmproj"] = configurer.first_named, settings.mmproj
    for origin, (name, path) in chosen.items():
        if not path.is_file():
            raise SettingsError(f"{origin}: {path} is not a file. Check the path.")
        serving = discovered.get(name or "")
        if isinstance(serving, ServingConfig) and not takes_projector(serving.source):
            raise SettingsError(f"{origin}: {name} is no GGUF language model. Leave it out.")


def _warn_if_empty(settings: Settings, served: ServedModels, discovered: Discovered) -> None:
    sources = [each.source for each in discovered.values() if isinstance(each, ServingConfig)]
    if settings.all_models:
        if not sources:
            log.warning("This machine has no model to serve yet. Get one with `stoker pull`.")
    elif served.folder and not any(each.path.is_relative_to(served.folder) for each in sources):
        log.warning(
            "%s holds no model that can be served. Put a GGUF file or a model's folder there, or "
            "name a model to `stoker serve`.",
            served.folder,
        )


def _first_servable(named: Listing, *, others: bool) -> str | None:
    """A broken file stops the start only if nothing else can be served."""
    errors = [each for each in named.values() if isinstance(each, ModelError)]
    if errors and len(errors) == len(named) and not others:
        raise errors[0]
    return next((name for name, each in named.items() if isinstance(each, ModelSource)), None)


def _aliases(pairs: list[str], served: list[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """The fixed names, and the models that answer to any name."""
    aliases: dict[str, str] = {}
    stand_ins: dict[str, None] = {}
    for pair in pairs:
        alias, _, spelling = (part.strip() for part in pair.partition("="))
        if not alias or not (name := meant(spelling, served)):
            raise SettingsError(
                f"--alias {pair}: write ALIAS=MODEL, where MODEL is one of {', '.join(served)}."
            )
        if alias in served or aliases.get(alias, name) != name:
            raise SettingsError(f"--alias {pair}: {alias} is already another model's name.")
        if alias == _ANY_NAME:
            stand_ins[name] = None
        else:
            aliases[alias] = name
    return aliases, tuple(stand_ins)


def _refuse_rivals(stand_ins: list[ServingConfig | ModelError | None]) -> None:
    tasks = [each.source.task for each in stand_ins if isinstance(each, ServingConfig)]
    if len(set(tasks)) < len(tasks):
        raise SettingsError("--alias: '*' is given to two models of one kind. Keep one of them.")

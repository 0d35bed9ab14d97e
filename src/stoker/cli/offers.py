"""From settings to the models on offer."""

import logging
from dataclasses import replace
from pathlib import Path

from stoker.catalog import find_model
from stoker.catalog.folders import local_id
from stoker.catalog.listing import Listing, list_folder
from stoker.cli.model_settings import ModelSettings, read_model_settings
from stoker.cli.settings import DEFAULT_CONFIG, DEFAULT_MODELS, Settings
from stoker.core.errors import ModelError, NoSuchModelError, SettingsError
from stoker.core.models import EngineOptions, LoadOptions, ModelSource
from stoker.runtime.machine import usable_cores, usable_memory
from stoker.runtime.offer import Offer
from stoker.runtime.pool import Offers, Pool, PoolOptions

log = logging.getLogger(__name__)

_MEMORY_SHARE = 0.75


def create_pool(settings: Settings) -> Pool:
    """Downloads the models that were named and are not yet here."""
    config = settings.config or DEFAULT_CONFIG
    each_model = read_model_settings(config) if settings.config or config.exists() else {}
    folder = settings.models_folder(by_default=not settings.models)
    named = _find_all(settings.models or ([] if folder else DEFAULT_MODELS), others=bool(folder))
    memory = settings.memory or int(usable_memory() * _MEMORY_SHARE)

    def discover() -> Offers:
        found = named | {
            name: each
            for name, each in (list_folder(folder) if folder else {}).items()
            if name not in named
        }
        return {
            name: _offer(each, settings, each_model.get(name, ModelSettings.parse({})), memory)
            if isinstance(each, ModelSource)
            else each
            for name, each in found.items()
        }

    names = list(discover())
    aliases = _aliases(settings.alias, names)
    for name in each_model.keys() - names:
        log.warning("%s has settings for %s, which is not on offer.", config, name)
    first = next((name for name, each in named.items() if isinstance(each, ModelSource)), None)
    return Pool(discover, PoolOptions(memory, aliases, settings.idle_unload_seconds, preload=first))


def _find_all(names: list[str], *, others: bool) -> Listing:
    """A mistyped name stops the start. A broken file does only if nothing else can be served."""
    found: Listing = {}
    for name in dict.fromkeys(names):
        each: ModelSource | ModelError
        try:
            each = find_model(name)
        except NoSuchModelError:
            raise
        except ModelError as error:
            each = error
        model_id = local_id(Path(name).expanduser()) if Path(name).expanduser().exists() else name
        if model_id in found:
            raise SettingsError(f"Two models would both be called {model_id!r}. Rename one.")
        found[model_id] = each
    errors = [each for each in found.values() if isinstance(each, ModelError)]
    if errors and len(errors) == len(found) and not others:
        raise errors[0]
    return found


def _aliases(pairs: list[str], offered: list[str]) -> dict[str, str]:
    aliases = {}
    for pair in pairs:
        alias, _, name = (part.strip() for part in pair.partition("="))
        if not alias or name not in offered:
            raise SettingsError(
                f"--alias {pair}: write ALIAS=MODEL, where MODEL is one of {', '.join(offered)}."
            )
        if alias in offered:
            raise SettingsError(f"--alias {pair}: {alias} is already a model's name.")
        aliases[alias] = name
    return aliases


def _offer(source: ModelSource, settings: Settings, own: ModelSettings, memory: int) -> Offer:
    options = LoadOptions(
        cache_dir=settings.cache_dir,
        threads=settings.threads or usable_cores(),
        memory=memory,
        context=own.context or settings.context,
        precision=own.precision or settings.precision,
        batch_tokens=own.batch_size,
        backend=own.backend or settings.backend,
        device=own.device or settings.device,
        mlock=own.mlock,
        trust_model_code=settings.trust_model_code,
    )
    engine = EngineOptions(
        step_seconds=settings.step_seconds,
        drafting=settings.drafting,
        disk_cache_bytes=settings.disk_cache_size if settings.disk_cache else 0,
    )
    source = replace(source, owner=own.owner or source.owner)
    return Offer(source, options, engine, own.template, own.sampling(), own.max_tokens)

"""From settings to the pool of models."""

import logging
import threading
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path

from stoker.backends import check_before_download
from stoker.backends.adapters import check_adapter
from stoker.backends.encoder_choice import encoder_backends
from stoker.catalog import Check, find_model, id_of
from stoker.catalog.folders import local_id
from stoker.catalog.listing import Listing, inspected, list_folder
from stoker.cli.adapters import Bases
from stoker.cli.drafts import find_drafts
from stoker.cli.model_settings import ModelSettings, read_model_settings, refuse_misplaced
from stoker.cli.settings import DEFAULT_CONFIG, DEFAULT_EMBEDDING_MODEL, DEFAULT_MODEL, Settings
from stoker.core.errors import ModelError, NoSuchModelError, SettingsError, gibibytes
from stoker.core.models import EngineOptions, LoadOptions, ModelSource
from stoker.runtime.machine import usable_cores, usable_memory
from stoker.runtime.pool import Pool, PoolOptions
from stoker.runtime.registry import Companion, Discovered
from stoker.runtime.serving_config import ServingConfig

log = logging.getLogger(__name__)

_MEMORY_SHARE = 0.75
_ANY_NAME = "*"


def create_pool(settings: Settings) -> Pool:
    """Downloads the models that were named and are not yet here."""
    config = settings.config or DEFAULT_CONFIG
    each_model = _each_model(settings)
    _refuse_oversized_caches(settings, each_model)
    folder = settings.models_folder(by_default=not settings.models)
    defaults = [] if settings.models or folder else [DEFAULT_MODEL]
    named = _find_all(settings.models or defaults, preflight(settings))
    bases = _fetch_bases(settings, named, others=bool(folder))
    listing = partial(_list_anew, named, _local_paths(settings.models, named), folder)
    resolved = {name: each for name, each in bases.add_to(listing()).items() if name in named}
    first = _first_servable(resolved, others=bool(folder))
    companion = _find_meanwhile(DEFAULT_EMBEDDING_MODEL, named) if defaults else None
    not_for_drafts = dict.fromkeys(["context", "backend", "kv_cache_size"])
    check_draft = preflight(settings.model_copy(update=not_for_drafts))
    drafts = find_drafts(settings, each_model, resolved, check_draft)
    memory = _memory(settings)
    settings = settings.model_copy(update={"threads": settings.threads or usable_cores()})
    unset = ModelSettings.parse({})

    def discover() -> Discovered:
        found = listing()
        return {
            name: configure(each, implied=name not in found)
            if isinstance(each, ModelSource)
            else each
            for name, each in bases.add_to(found).items()
        }

    def configure(source: ModelSource, *, implied: bool) -> ServingConfig:
        own, draft = each_model.get(source.id, unset), drafts.get(source.id)
        return replace(_serving_config(source, settings, own, memory, draft), implied=implied)

    discovered = discover()
    names = list(dict.fromkeys([*discovered, companion.name] if companion else discovered))
    for name in each_model.keys() - names:
        log.warning("%s has settings for %s, which is not served.", config, name)
    for name in each_model.keys() & discovered.keys():
        if isinstance(serving := discovered[name], ServingConfig):
            source = serving.source
            refuse_misplaced(config, name, each_model[name], source.task, source.adapter)
    aliases, stand_ins = _aliases(settings.alias, names)
    _refuse_rivals([discovered.get(name) for name in stand_ins])
    options = PoolOptions(
        memory=memory,
        max_queue=settings.max_queue,
        queue_seconds=settings.queue_timeout,
        stall_seconds=settings.stall_seconds,
        aliases=aliases,
        idle_seconds=settings.idle_unload_seconds,
        preload=first,
        stand_ins=stand_ins,
        companion=companion,
    )
    return Pool(discover, options)


def _local_paths(names: list[str], named: Listing) -> dict[str, Path]:
    paths = (Path(name).expanduser() for name in names)
    local = {local_id(path): path for path in paths if path.exists()}
    return {name: path for name, path in local.items() if not _is_plugin(named[name])}


def _list_anew(named: Listing, local: dict[str, Path], folder: Path | None) -> Listing:
    found = named | {name: inspected(path, name, "local") for name, path in local.items()}
    for name, each in (list_folder(folder) if folder else {}).items():
        found.setdefault(name, each)
    return found


def _is_plugin(found: ModelSource | ModelError) -> bool:
    """One may write into its own folder, which must not count as a new version of it."""
    return isinstance(found, ModelSource) and found.format == "plugin"


def preflight(settings: Settings) -> Check:
    """Refuses a download that these settings could not serve."""

    return lambda source: check_before_download(source, load_options(source, settings))


def _fetch_bases(settings: Settings, named: Listing, *, others: bool) -> Bases:
    def check(adapters: list[ModelSource], base: ModelSource) -> None:
        for adapter in adapters:
            check_adapter(adapter, base, load_options(base, settings), tensors=False)
        preflight(settings)(base)

    whole = all(isinstance(each, ModelSource) and not each.adapter for each in named.values())
    if settings.lora_base and whole and not others:
        raise SettingsError("--lora-base is for LoRA adapters, and none is named. Leave it out.")
    bases = Bases(settings.lora_base)
    bases.fetch(named, check)
    return bases


def load_options(source: ModelSource, settings: Settings) -> LoadOptions:
    own = _each_model(settings).get(source.id, ModelSettings.parse({}))
    return _serving_config(source, settings, own, _memory(settings)).options


def _each_model(settings: Settings) -> dict[str, ModelSettings]:
    config = settings.config or DEFAULT_CONFIG
    return read_model_settings(config) if settings.config or config.exists() else {}


def _memory(settings: Settings) -> int:
    return settings.memory or int(usable_memory() * _MEMORY_SHARE)


def _refuse_oversized_caches(settings: Settings, each_model: dict[str, ModelSettings]) -> None:
    sizes = {f"kv_cache_size of {name}": own.kv_cache_size for name, own in each_model.items()}
    memory = _memory(settings)
    for origin, size in ({"--kv-cache-size": settings.kv_cache_size} | sizes).items():
        if size and size >= memory:
            raise SettingsError(
                f"{origin}: {gibibytes(size)} leaves nothing for the weights of the "
                f"{gibibytes(memory)} that models may use. Lower it, or raise --memory."
            )


def _find_meanwhile(name: str, found: Listing) -> Companion:
    """Adds the model, or the reason that it cannot be had, to `found`."""
    from stoker.catalog.hub import is_here

    done: Future[None] = Future()
    done.set_running_or_notify_cancel()

    def find() -> None:
        try:
            found[name] = find_model(name, background=True)
        except ModelError as error:
            found[name] = error
        finally:
            done.set_result(None)

    if is_here(name):
        find()
    else:
        threading.Thread(target=find, daemon=True).start()
    return Companion(name, done)


def _find_all(names: list[str], check: Check) -> Listing:
    """A mistyped name stops the start."""
    found: Listing = {}
    for name in dict.fromkeys(names):
        each: ModelSource | ModelError
        try:
            each = find_model(name, check=check)
        except NoSuchModelError:
            raise
        except ModelError as error:
            each = error
        model_id = id_of(name)
        if model_id in found:
            raise SettingsError(f"Two models would both be called {model_id!r}. Rename one.")
        found[model_id] = each
    return found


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
        alias, _, name = (part.strip() for part in pair.partition("="))
        if not alias or name not in served:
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


def _serving_config(
    source: ModelSource,
    settings: Settings,
    own: ModelSettings,
    memory: int,
    draft: ModelSource | None = None,
) -> ServingConfig:
    # An encoder has no KV cache, a short context and few back ends, so those flags may skip it.
    generates = source.task == "generation"
    takes_backend = generates or (settings.backend and settings.backend in encoder_backends(source))
    options = LoadOptions(
        cache_dir=settings.cache_dir,
        threads=settings.threads or usable_cores(),
        memory=memory,
        context=own.context or (settings.context if generates else None),
        precision=own.precision or settings.precision,
        batch_tokens=own.batch_size,
        backend=own.backend or (settings.backend if takes_backend else None),
        device=own.device or settings.device,
        mlock=own.mlock,
        pooling=own.pooling,
        trust_model_code=settings.trust_model_code,
        weight_cache_bytes=settings.weight_cache_size,
        memory_budget=memory,
        kv_cache_bytes=own.kv_cache_size or (settings.kv_cache_size if generates else None),
    )
    engine = EngineOptions(
        step_seconds=settings.step_seconds,
        drafting=settings.drafting,
        disk_cache_bytes=settings.disk_cache_size if settings.disk_cache else 0,
    )
    source = replace(source, owner=own.owner or source.owner)
    return ServingConfig(
        source,
        options,
        engine,
        draft,
        template=own.template,
        sampling=own.sampling(),
        max_tokens=own.max_tokens,
        truncate=settings.truncate_embeddings,
        prompts=own.prompts,
    )

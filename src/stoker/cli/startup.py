"""From settings to a running server."""

import asyncio
import logging
from contextlib import suppress

from stoker.catalog import find_model
from stoker.cli.banner import print_banner
from stoker.cli.settings import DEFAULT_MODEL, Settings
from stoker.core.errors import SettingsError
from stoker.core.models import EngineOptions, LoadOptions
from stoker.runtime.machine import usable_cores, usable_memory
from stoker.runtime.messages import Load
from stoker.runtime.pool import Pool
from stoker.server.serving import listen, serve

_MEMORY_SHARE = 0.75


def run_server(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", level=logging.WARNING)
    logging.getLogger("stoker").setLevel(settings.log_level.upper())
    with listen(settings.host, settings.port) as listener, suppress(KeyboardInterrupt):
        pool = Pool(_loads(settings))
        asyncio.run(
            serve(pool, listener, lambda: print_banner(settings, pool, listener.getsockname()[1]))
        )


def _loads(settings: Settings) -> list[Load]:
    sources = [find_model(name) for name in dict.fromkeys(settings.models or [DEFAULT_MODEL])]
    ids = [source.id for source in sources]
    if twice := next((each for each in ids if ids.count(each) > 1), None):
        raise SettingsError(
            f"Two models would both be called {twice!r}. Rename one of the folders."
        )
    options = LoadOptions(
        cache_dir=settings.cache_dir,
        threads=settings.threads or usable_cores(),
        memory=(settings.memory or int(usable_memory() * _MEMORY_SHARE)) // len(sources),
        context=settings.context,
        precision=settings.precision,
    )
    engine = EngineOptions(
        step_seconds=settings.step_seconds,
        drafting=settings.drafting,
        disk_cache_bytes=settings.disk_cache_size if settings.disk_cache else 0,
    )
    return [Load(source, options, engine) for source in sources]

"""Noticing that a model for which a job waits has appeared on the disk, or has been mended."""

import asyncio
from contextlib import suppress

from stoker.core.errors import StokerError
from stoker.runtime.registry import Registry
from stoker.server.store import Store

_SURVEY_SECONDS = 30


async def watch_for_models(store: Store, registry: Registry) -> None:
    """Otherwise only requests make the registry look again, and at night there may be none."""
    while True:
        await asyncio.sleep(_SURVEY_SECONDS)
        with suppress(StokerError):
            wanted = await store.read(lambda store: store.leases.models_wanted()) or set()
            if wanted.difference(model.source.id for model in registry.models):
                await registry.refresh()

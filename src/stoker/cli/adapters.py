"""Gives each LoRA adapter its base, which is then served too."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeGuard

from stoker.backends.adapters import require_language_model
from stoker.catalog import find_model
from stoker.catalog.bases import find_base, served_as
from stoker.catalog.folders import inspect
from stoker.catalog.listing import Listing
from stoker.core.errors import ModelError, SettingsError
from stoker.core.models import ModelSource


class Bases:
    """Only `fetch` downloads, so that no request ever does."""

    def __init__(self, chosen: str | None, store: Path | None = None) -> None:
        """`chosen` is the value of `--lora-base`."""
        self._chosen_name = chosen
        self._store = store
        self._chosen: ModelSource | None = None
        self._refused: dict[str, ModelError] = {}

    def fetch(
        self, named: Listing, check: Callable[[list[ModelSource], ModelSource], None]
    ) -> None:
        """For the adapters among `named`. `check` sees them with a base before its download."""
        adapters = [each for each in named.values() if _is_adapter(each)]
        if self._chosen_name:
            try:
                self._chosen = find_model(
                    self._chosen_name, store=self._store, check=partial(check, adapters)
                )
            except ModelError as error:
                raise SettingsError(f"--lora-base: {error}") from None
            return
        for adapter in adapters:
            try:
                find_base(adapter, download=True, check=partial(check, [adapter]))
            except ModelError as error:
                self._refused[adapter.id] = error

    def add_to(self, listing: Listing) -> Listing:
        """In the result, an adapter gives its base by the name under which that is listed."""
        result = dict(listing)
        for name, each in listing.items():
            if _is_adapter(each):
                try:
                    result[name] = _based_on(each, _listed(self._find(each), result))
                except ModelError as error:
                    result[name] = self._refused.get(name, error)
        return result

    def _find(self, adapter: ModelSource) -> ModelSource:
        if not (chosen := self._chosen):
            return find_base(adapter, download=False)
        return inspect(chosen.path, model_id=chosen.id, owner=chosen.owner)


def _is_adapter(found: ModelSource | ModelError) -> TypeGuard[ModelSource]:
    return isinstance(found, ModelSource) and found.adapter is not None


def _listed(base: ModelSource, listing: Listing) -> ModelSource:
    """Adds it, unless its files are served already."""
    require_language_model(base)
    sources = (each for each in listing.values() if isinstance(each, ModelSource))
    if same := served_as(base, sources):
        return same
    if base.id in listing:
        raise ModelError(
            f"Its base, {base.path}, would be called {base.id!r}, as another model is. Rename one."
        )
    listing[base.id] = base
    return base


def _based_on(adapter: ModelSource, base: ModelSource) -> ModelSource:
    assert adapter.adapter is not None
    return replace(adapter, adapter=replace(adapter.adapter, base=base.id))

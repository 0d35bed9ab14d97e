"""Finds the draft models that `--draft` and `stoker.toml` name."""

from collections.abc import Mapping

from stoker.catalog import Check, find_model
from stoker.catalog.listing import Listing
from stoker.cli.model_settings import ModelSettings
from stoker.cli.settings import Settings
from stoker.core.errors import ModelError, SettingsError
from stoker.core.models import ModelSource


def find_drafts(
    settings: Settings, each_model: Mapping[str, ModelSettings], named: Listing, check: Check
) -> dict[str, ModelSource]:
    """By the model that each drafts for. Downloads those that are not yet here."""
    wanted = {_first_language_model(named): ("--draft", settings.draft)} if settings.draft else {}
    for model, own in each_model.items():
        if own.draft:
            wanted[model] = f"draft of {model}", own.draft
    if wanted and not settings.drafting:
        raise SettingsError(
            "A draft model has no effect with --no-drafting. Leave one of them out."
        )
    return {model: _find(origin, name, settings, check) for model, (origin, name) in wanted.items()}


def _first_language_model(named: Listing) -> str:
    for name, found in named.items():
        if isinstance(found, ModelError):
            return name
        if found.task == "generation":
            return (found.adapter and found.adapter.base) or name
    raise SettingsError(
        "--draft is for the first language model named, and none is. Name one, or set `draft` "
        "for a model in stoker.toml."
    )


def _find(origin: str, name: str, settings: Settings, check: Check) -> ModelSource:
    try:
        source = find_model(name, store=settings.model_store, check=check)
    except ModelError as error:
        raise SettingsError(f"{origin}: {error}") from None
    if source.task != "generation":
        raise SettingsError(f"{origin}: {name} is not a language model. Name a small one.")
    if source.adapter:
        raise SettingsError(f"{origin}: {name} is an adapter. Name a small model that is whole.")
    return source

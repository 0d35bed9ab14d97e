"""Ollama's store, read in place and never written."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stoker.catalog.folders import contained
from stoker.catalog.gguf import inspect_gguf
from stoker.core.errors import ModelError, NoSuchModelError
from stoker.core.models import ModelSource
from stoker.formats.files import read_json

log = logging.getLogger(__name__)

PREFIX = "ollama:"
_DEFAULT_PLACE = ("registry.ollama.ai", "library")
_SERVICE_STORES = (
    "/usr/share/ollama/.ollama/models",
    "/var/lib/ollama/models",
    "/var/lib/ollama/.ollama/models",
)
_LAYER = "application/vnd.ollama.image."


def find(name: str) -> ModelSource:
    """`name` is the prefix and what `ollama list` shows."""
    known = manifests()
    wanted = name if ":" in name.removeprefix(PREFIX).rpartition("/")[2] else f"{name}:latest"
    manifest = next((path for each, path in known.items() if each.lower() == wanted.lower()), None)
    if manifest is None:
        there = ", ".join(known) or f"nothing, in {', '.join(map(str, _stores()))}"
        raise NoSuchModelError(
            f"{name} is not in Ollama's store, which has {there}. OLLAMA_MODELS names another."
        )
    if unused := sorted(_layers(manifest).keys() & {"system", "params", "messages"}):
        log.warning(
            "%s: Ollama's Modelfile settings (%s) are not applied.", name, ", ".join(unused)
        )
    return inspect(name, manifest)


def manifests() -> dict[str, Path]:
    return dict(sorted(found for store in reversed(_stores()) for found in _manifests_in(store)))


def inspect(name: str, manifest: Path) -> ModelSource:
    layers = _layers(manifest)
    if "model" not in layers:
        raise ModelError(f"{name} has no GGUF weights on this machine. Is it a cloud model?")
    blob = _blob(manifest, layers.get("adapter", layers["model"]))
    with contained(blob):
        source = inspect_gguf(blob, model_id=name, owner=manifest.parents[1].name)
    if source.adapter:  # The manifest overrides what the adapter's own file says.
        source = replace(source, adapter=replace(source.adapter, base=_base_of(manifest)))
    return replace(source, go_template="template" in layers)


def _blob(manifest: Path, digest: str) -> Path:
    return manifest.parents[4] / "blobs" / Path(digest.replace(":", "-")).name


def _base_of(manifest: Path) -> str:
    """The name of the same weights with no adapter, or else their path."""
    weights = _layers(manifest)["model"]
    for name, other in manifests().items():
        with suppress(ModelError):
            if (layers := _layers(other)).get("model") == weights and "adapter" not in layers:
                return name
    return str(_blob(manifest, weights))


def _stores() -> list[Path]:
    if chosen := os.environ.get("OLLAMA_MODELS"):
        return [Path(chosen).expanduser()]
    return [Path.home() / ".ollama" / "models", *map(Path, _SERVICE_STORES)]


def _manifests_in(store: Path) -> Iterator[tuple[str, Path]]:
    with suppress(OSError):
        for path in store.glob("manifests/*/*/*/[!.]*"):
            *place, model, tag = path.parts[-4:]
            if place[0] == _DEFAULT_PLACE[0]:
                place = [] if place[1] == _DEFAULT_PLACE[1] else place[1:]
            yield f"{PREFIX}{'/'.join([*place, model])}:{tag}", path


def _layers(manifest: Path) -> dict[str, str]:
    try:
        layers = read_json(manifest).get("layers") or []
        kinds = [layer["mediaType"].removeprefix(_LAYER) for layer in layers]
        if kinds.count("adapter") > 1:
            raise ModelError(f"{manifest} applies several adapters at once. Merge them first.")
        return {kind: str(layer["digest"]) for kind, layer in zip(kinds, layers, strict=True)}
    except (KeyError, TypeError, AttributeError):
        raise ModelError(f"{manifest} is not an Ollama manifest. Pull the model again.") from None

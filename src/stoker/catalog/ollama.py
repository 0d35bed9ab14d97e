"""Ollama's store, read in place and never written, and our own folder of the same layout."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stoker.catalog.folders import contained
from stoker.catalog.gguf import inspect_gguf
from stoker.catalog.modelfile import read_modelfile
from stoker.core.errors import ModelError, NoSuchModelError
from stoker.core.models import ModelSource
from stoker.core.names import OLLAMA_PREFIX, tagged
from stoker.formats.files import read_json

_DEFAULT_PLACE = ("registry.ollama.ai", "library")
_SERVICE_STORES = (
    "/usr/share/ollama/.ollama/models",
    "/var/lib/ollama/models",
    "/var/lib/ollama/.ollama/models",
)
_LAYER = "application/vnd.ollama.image."


def find(name: str, own: Path | None = None) -> ModelSource:
    """`name` is the prefix and what `ollama list` shows. `own` is where `stoker pull` puts them."""
    known = manifests(own)
    wanted = OLLAMA_PREFIX + tagged(name.removeprefix(OLLAMA_PREFIX))
    manifest = next((path for each, path in known.items() if each.lower() == wanted.lower()), None)
    if manifest is None:
        there = ", ".join(known) or f"nothing, in {', '.join(map(str, _stores(own)))}"
        raise NoSuchModelError(
            f"{name} is not in Ollama's store, which has {there}. OLLAMA_MODELS names another."
        )
    return inspect(name, manifest)


def manifests(own: Path | None = None) -> dict[str, Path]:
    """Of two with one name, our own is taken."""
    found = dict(each for store in reversed(_stores(own)) for each in _manifests_in(store))
    return dict(sorted(found.items()))


def inspect(name: str, manifest: Path) -> ModelSource:
    layers = _layers(manifest)
    if "model" not in layers:
        raise ModelError(f"{name} has no GGUF weights on this machine. Is it a cloud model?")
    blob = _blob(manifest, layers.get("adapter", layers["model"]))
    with contained(blob):
        source = inspect_gguf(blob, model_id=name, owner=manifest.parents[1].name)
    if source.adapter:  # The manifest overrides what the adapter's own file says.
        source = replace(source, adapter=replace(source.adapter, base=_base_of(manifest)))
    blobs = {kind: _blob(manifest, digest) for kind, digest in layers.items()}
    with contained(manifest):
        return replace(source, modelfile=read_modelfile(manifest, blobs))


def _blob(manifest: Path, digest: str) -> Path:
    return manifest.parents[4] / "blobs" / Path(digest.replace(":", "-")).name


def _base_of(manifest: Path) -> str:
    """The name of the same weights with no adapter, or else their path."""
    weights = _layers(manifest)["model"]
    for name, other in sorted(_manifests_in(manifest.parents[4])):
        with suppress(ModelError):
            if (layers := _layers(other)).get("model") == weights and "adapter" not in layers:
                return name
    return str(_blob(manifest, weights))


def _stores(own: Path | None) -> list[Path]:
    chosen = os.environ.get("OLLAMA_MODELS")
    usual = [Path.home() / ".ollama" / "models", *map(Path, _SERVICE_STORES)]
    return [*([own] if own else []), *([Path(chosen).expanduser()] if chosen else usual)]


def _manifests_in(store: Path) -> Iterator[tuple[str, Path]]:
    with suppress(OSError):
        for path in store.glob("manifests/*/*/*/[!.]*"):
            *place, model, tag = path.parts[-4:]
            if place[0] == _DEFAULT_PLACE[0]:
                place = [] if place[1] == _DEFAULT_PLACE[1] else place[1:]
            yield f"{OLLAMA_PREFIX}{'/'.join([*place, model])}:{tag}", path


def _layers(manifest: Path) -> dict[str, str]:
    try:
        described = read_json(manifest)
        layers = described.get("layers") or []
        kinds = [layer["mediaType"].removeprefix(_LAYER) for layer in layers]
        if kinds.count("adapter") > 1:
            raise ModelError(f"{manifest} applies several adapters at once. Merge them first.")
        named = dict(zip(kinds, layers, strict=True), config=described.get("config"))
        return {kind: str(layer["digest"]) for kind, layer in named.items() if layer}
    except (KeyError, TypeError, AttributeError):
        raise ModelError(f"{manifest} is not an Ollama manifest. Pull the model again.") from None

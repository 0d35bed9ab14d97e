"""Ollama's store, read in place and never written, and our own folder of the same layout."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stoker.catalog import folders
from stoker.catalog.modelfile import read_modelfile
from stoker.catalog.ollama_names import HOST, LIBRARY, parse_registry_name
from stoker.catalog.projectors import takes_projector, with_projector
from stoker.core.errors import ModelError, NoSuchModelError
from stoker.core.models import ModelSource
from stoker.core.names import OLLAMA_PREFIX, meant
from stoker.formats.files import read_json

_SERVICE_STORES = (
    "/usr/share/ollama/.ollama/models",
    "/var/lib/ollama/models",
    "/var/lib/ollama/.ollama/models",
)
LAYER = "application/vnd.ollama.image."


def find(name: str, own: Path | None = None) -> ModelSource:
    """`name` has the prefix. `own` is where `stoker pull` puts models."""
    known = manifests(own)
    if found := meant(name, known):
        return inspect(name, known[found])
    there = ", ".join(known) or f"nothing, in {', '.join(map(str, their_stores()))}"
    cure = f" `stoker pull {name}` downloads it." if parse_registry_name(name) else ""
    raise NoSuchModelError(
        f"{name} is not in Ollama's store, which has {there}. OLLAMA_MODELS names another.{cure}"
    )


def manifests(own: Path | None = None) -> dict[str, Path]:
    """Of two with one name, our own is taken."""
    found: dict[str, tuple[str, Path]] = {}
    for store in [own, *their_stores()] if own else their_stores():
        for name, path in manifests_in(store / "manifests"):
            found.setdefault(name.lower(), (name, path))
    return dict(sorted(found.values()))


def inspect(name: str, manifest: Path) -> ModelSource:
    layers = _layers(manifest)
    if "model" not in layers:
        raise ModelError(f"{name} has no GGUF weights on this machine. Is it a cloud model?")
    blob = _blob(manifest, layers.get("adapter", layers["model"]))
    source = folders.inspect(blob, model_id=name, owner=manifest.parents[1].name)
    if source.adapter:  # The manifest overrides what the adapter's own file says.
        source = replace(source, adapter=replace(source.adapter, base=_base_of(manifest)))
    blobs = {kind: _blob(manifest, digest) for kind, digest in layers.items()}
    if takes_projector(source):
        source = with_projector(source, blobs.get("projector"))
    with folders.contained(manifest):
        created = int(manifest.stat().st_mtime)
        return replace(source, created=created, modelfile=read_modelfile(manifest, blobs))


def blob_in(store: Path, digest: str) -> Path:
    return store / "blobs" / Path(digest.replace(":", "-")).name


def their_stores() -> list[Path]:
    chosen = os.environ.get("OLLAMA_MODELS")
    return [Path(chosen).expanduser()] if chosen else usual_stores()


def usual_stores() -> list[Path]:
    return [Path.home() / ".ollama" / "models", *map(Path, _SERVICE_STORES)]


def manifests_in(folder: Path) -> Iterator[tuple[str, Path]]:
    with suppress(OSError):
        for path in folder.glob("*/*/*/[!.]*"):
            *place, model, tag = path.parts[-4:]
            if place[0] == HOST:
                place = [] if place[1].lower() == LIBRARY else place[1:]
            yield f"{OLLAMA_PREFIX}{'/'.join([*place, model])}:{tag}", path


def _blob(manifest: Path, digest: str) -> Path:
    return blob_in(manifest.parents[4], digest)


def _base_of(manifest: Path) -> str:
    """The name of the plainest model of the same weights with no adapter, or else their path."""
    weights, bases = _layers(manifest)["model"], []
    for name, other in manifests_in(manifest.parents[3]):
        with suppress(ModelError):
            if (layers := _layers(other)).get("model") == weights and "adapter" not in layers:
                bases.append((len(layers), name))
    return min(bases)[1] if bases else str(_blob(manifest, weights))


def _layers(manifest: Path) -> dict[str, str]:
    try:
        described = read_json(manifest)
        layers = described.get("layers") or []
        kinds = [layer["mediaType"].removeprefix(LAYER) for layer in layers]
        if kinds.count("adapter") > 1:
            raise ModelError(f"{manifest} applies several adapters at once. Merge them first.")
        named = dict(zip(kinds, layers, strict=True), config=described.get("config"))
        return {kind: str(layer["digest"]) for kind, layer in named.items() if layer}
    except (KeyError, TypeError, AttributeError):
        raise ModelError(f"{manifest} is not an Ollama manifest. Pull the model again.") from None

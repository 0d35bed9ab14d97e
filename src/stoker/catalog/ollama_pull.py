"""From Ollama's registry into our own store."""

import errno
from functools import partial
from pathlib import Path

import httpx2

from stoker.catalog import Check, ollama
from stoker.catalog.blobs import (
    Blob,
    DownloadError,
    download,
    is_copy,
    link,
    require_space,
)
from stoker.catalog.ollama_names import RegistryName
from stoker.catalog.ollama_registry import Layer, connect
from stoker.catalog.store import Store
from stoker.core.downloads import ReportProgress
from stoker.core.errors import ModelError, NoSuchModelError
from stoker.core.models import ModelSource
from stoker.core.sizes import in_words

_MAKE_ROOM = "Free some space, or set --data-dir to a folder on another disk."


def fetch(
    name: RegistryName, model_id: str, store: Store, check: Check | None, report: ReportProgress
) -> ModelSource:
    """A model that is already here is brought up to date."""
    try:
        if store.is_ollamas:
            raise DownloadError(
                f"{store.folder} is Ollama's store, which Stoker never changes. Choose another "
                "--data-dir."
            )
        with connect(name) as registry:
            manifest, data = registry.manifest()
            weights = _weights(manifest.layers or [])
            if check and not store.blob(weights.digest, weights.size).is_here:
                _check(name, model_id, weights.size, check)
            # Also those that Stoker has no use for, so that the model is what its manifest says.
            layers = (*(manifest.layers or []), manifest.config)
            blobs = list(dict.fromkeys(store.blob(each.digest, each.size) for each in layers))
            copies = _ollamas_copies(blobs, report)
            _require_space([blob for blob in blobs if blob not in copies], store)
            store.begin(name, data)
            for blob, copy in copies.items():
                link(blob, copy, report)
            _require_space(blobs, store)  # What could not be linked is copied.
            for blob in blobs:
                download(blob, partial(registry.blob, blob.digest), report, copies.get(blob))
            return ollama.inspect(model_id, store.finish(name, data, blobs))
    except (DownloadError, OSError, httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise NoSuchModelError(f"Cannot download {model_id}: {_explain(error)}") from None


def _weights(layers: list[Layer]) -> Layer:
    kinds = {layer.kind: layer for layer in layers}
    if "tensor" in kinds:
        raise DownloadError(
            "its weights are separate tensors, for Ollama's MLX engine. Choose a tag that is GGUF."
        )
    if "model" not in kinds:
        raise DownloadError("it has no weights, as it runs in Ollama's cloud. Choose another tag.")
    return kinds["model"]


def _check(name: RegistryName, model_id: str, size: int, check: Check) -> None:
    path = Path(f"{name.model}-{name.tag}.gguf")  # A tag often tells the quantisation.
    try:
        check(ModelSource(model_id, path, "gguf", name.namespace, 0, size))
    except ModelError as error:
        raise ModelError(f"{model_id} ({in_words(size)}) was not downloaded. {error}") from None


def _ollamas_copies(blobs: list[Blob], report: ReportProgress) -> dict[Blob, Path]:
    return {
        blob: path
        for blob in blobs
        for store in ollama.their_stores()
        if not blob.is_here and is_copy(path := ollama.blob_in(store, blob.digest), blob, report)
    }


def _require_space(blobs: list[Blob], store: Store) -> None:
    require_space(sum(blob.size - blob.completed for blob in blobs), store.folder, _MAKE_ROOM)


def _explain(error: Exception) -> str:
    match error:
        case DownloadError():
            return str(error)
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return f"{error.strerror}. {_MAKE_ROOM}"
        case OSError(filename=path) if path:
            return f"{path} cannot be written: {error.strerror}. Choose another --data-dir."
        case _:
            reason = str(error).rstrip(".") or type(error).__name__
            return f"{reason}. Check the connection and run the command again."

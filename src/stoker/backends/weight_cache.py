"""Quantised weights, made at a model's first start and mapped from the cache folder after that."""

import logging
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from stoker.core.files import atomic_write, remove_abandoned
from stoker.core.models import WEIGHTS_FOLDER
from stoker.formats.tensor_file import DamagedFileError, TensorFile, write_tensors

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
"""Goes up whenever any back end would store other bytes for the same checkpoint."""

NamedTensors = Iterable[tuple[str, NDArray[Any]]]


def cached_weights(
    cache_dir: Path, name: str, quantise: Callable[[], NamedTensors], *, resident: bool
) -> TensorFile | None:
    """None if the cache cannot be written. `resident` is as for `TensorFile`."""
    path = cache_dir / WEIGHTS_FOLDER / f"v{FORMAT_VERSION}" / name
    with suppress(OSError, DamagedFileError):
        return TensorFile(path, resident=resident)
    log.info("Quantising the weights to int8. Later starts reuse them.")
    for version in range(1, FORMAT_VERSION):
        shutil.rmtree(cache_dir / WEIGHTS_FOLDER / f"v{version}", ignore_errors=True)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned(path.parent)
        with atomic_write(path) as file:
            write_tensors(file, quantise())
        return TensorFile(path, resident=resident)
    except OSError as error:
        log.warning(
            "The weights cannot be cached in %s (%s), so each start quantises them again. "
            "Free some space or choose another --cache-dir.",
            path.parent,
            error.strerror,
        )
        return None

"""From an image's file to its tiles' pixels, in a thread, so that the engine's loop goes on."""

from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np
from numpy.typing import NDArray

from stoker.core.images import ImageFile, MediaSpan
from stoker.core.memory import release_free_memory
from stoker.formats.images import decode_image
from stoker.models.vision.tiling import Tiler

_WAIT_SECONDS = 0.02


class TileCutter:
    """It keeps the last image's tiles, since they are asked for one after the other."""

    def __init__(self, tiler: Tiler) -> None:
        self._tiler = tiler
        self._thread = ThreadPoolExecutor(1, "tiles")
        self._last: tuple[ImageFile, Future[list[NDArray[np.uint8]]]] | None = None

    def pixels(self, span: MediaSpan) -> Generator[None, None, NDArray[np.uint8]]:
        """`[y, x, channel]`. It yields for as long as it waits."""
        if self._last is None or self._last[0] != span.image:
            if self._last:
                self._last[1].cancel()
            self._last = span.image, self._thread.submit(self._cut, span.image)
        _, tiles = self._last
        while wait([tiles], _WAIT_SECONDS).not_done:
            yield
        if tiles.exception():
            self._last = None
        return tiles.result()[span.index]

    def _cut(self, image: ImageFile) -> list[NDArray[np.uint8]]:
        tiles = [np.asarray(tile) for tile in self._tiler.cut(image, decode_image(image.data))]
        release_free_memory()  # A photo takes hundreds of megabytes to decode.
        return tiles

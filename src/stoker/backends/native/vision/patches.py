"""A tile as the tower's rows. A token's patches follow each other, so it is made of whole rows."""

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats
from stoker.core.images import Tile
from stoker.models.vision.description import Vision


class Patches:
    def __init__(self, vision: Vision, tile: Tile, pixels: NDArray[np.uint8]) -> None:
        """`pixels` is `[y, x, channel]`. Any beyond the last whole patch are left out."""
        self._vision = vision
        merge, side = vision.tower.merge, vision.tower.patch
        self._shape = rows, columns = tile.rows * merge, tile.columns * merge
        self._pixels = pixels[: rows * side, : columns * side].reshape(rows, side, columns, side, 3)
        row, column, down, across = np.indices((tile.rows, tile.columns, merge, merge), np.int32)
        axes = np.zeros_like(row), row * merge + down, column * merge + across
        self.coordinates: NDArray[np.int32] = np.stack(axes, -1).reshape(rows * columns, -1)

    def __len__(self) -> int:
        return len(self.coordinates)

    def values(self, some: range) -> Floats:
        """Normalised, and by channel, y and x."""
        _, rows, columns = self.coordinates[some].T
        pixels = self._pixels[rows, :, columns].transpose(0, 3, 1, 2).reshape(len(some), 3, -1)
        scaled = pixels.astype(np.float32) * np.float32(self._vision.scale)
        scaled -= np.array(self._vision.mean, np.float32)[:, None]
        scaled /= np.array(self._vision.deviation, np.float32)[:, None]
        return scaled.reshape(len(some), -1)

    def position_embeddings(self, some: range, table: Floats) -> Floats:
        """From a square `table`, which is stretched so that its corners meet the tile's."""
        _, rows, columns = self.coordinates[some].T
        if self._shape == table.shape[:2]:
            exact: Floats = table[rows, columns]
            return exact
        result = np.zeros((len(some), table.shape[2]), np.float32)
        for row, row_weight in _neighbours(rows, self._shape[0], len(table)):
            for column, column_weight in _neighbours(columns, self._shape[1], len(table)):
                result += table[row, column] * (row_weight * column_weight)[:, None]
        return result


def _neighbours(
    places: NDArray[np.int32], count: int, side: int
) -> list[tuple[NDArray[np.intp], Floats]]:
    """The two entries of a table's side between which each of `count` places falls."""
    exact = places * ((side - 1) / max(count - 1, 1))
    before = exact.astype(np.intp)
    share = (exact - before).astype(np.float32)
    return [(before, 1 - share), (np.minimum(before + 1, side - 1), share)]

"""What tiles change in a decoder's step: some rows' embeddings, positions and attention."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.arrays import Floats, activations, padded, require
from stoker.backends.native.batch import Batch, Extent
from stoker.backends.native.ops import AXES
from stoker.backends.native.program import Program
from stoker.core.backend import Chunk
from stoker.core.images import MediaSpan
from stoker.models.vision.description import Vision


class TileRows:
    """The rows of a step that are tiles' tokens, with what each projector made of them."""

    def __init__(self, vision: Vision, rows: int) -> None:
        self._batch, tower = Batch(rows, rows), vision.tower
        self._buffers = [activations(rows, padded(tower.output_width)) for _ in tower.projectors]

    def join(self, program: Program, x: Floats, layers_done: int) -> None:
        """Before the first layer they replace the placeholders'. After some they are added."""
        if layers_done < len(self._buffers):
            outer, program.batch = program.batch, self._batch
            program.scatter(self._buffers[layers_done], x, accumulate=layers_done > 0)
            program.batch = outer

    def fill(self, chunks: Sequence[Chunk], places: Sequence[range]) -> None:
        """`places` are the chunks' own in their sequences."""
        rows: list[int] = []
        first_row = 0
        for chunk, place in zip(chunks, places, strict=True):
            for span, part in _overlaps(chunk.media, place):
                taken = chunk.embeddings[span.start][_within(part, span.start)]
                for index, buffer in enumerate(self._buffers):
                    buffer[len(rows) : len(rows) + len(part), : taken.shape[2]] = taken[:, index]
                rows += (first_row + position - place.start for position in part)
            first_row += len(place)
        self._batch.fill(rows)


def two_way_extents(whole: Extent, media: Sequence[MediaSpan]) -> Iterator[Extent]:
    """Cuts it where tiles begin and end, so that each tile's tokens see all of that tile."""
    start, end = whole.position, whole.position + whole.rows
    for span, part in _overlaps(media, range(start, end)):
        require(part.stop == span.end, "a chunk ends inside a tile")
        if start < part.start:
            yield Extent(start, part.start - start, whole.pages)
        yield Extent(part.start, len(part), whole.pages, visible=span.end)
        start = part.stop
    if start < end:
        yield Extent(start, end - start, whole.pages)


def coordinates(media: Sequence[MediaSpan], place: range) -> NDArray[np.int32]:
    """Multi-axis positions. A tile takes up only as many as its longer side has tokens."""
    result = np.repeat(np.array(place, np.int32)[:, None], AXES, 1)
    for span in media:
        spared = span.length - max(span.tile.rows, span.tile.columns)
        result[max(span.end - place.start, 0) :] -= spared
    for span, part in _overlaps(media, place):
        offsets = np.array(part, np.int32) - span.start
        grid = np.stack([np.zeros_like(offsets), *np.divmod(offsets, span.tile.columns)], 1)
        result[_within(part, place.start)] += grid - offsets[:, None]
    return result


def _overlaps(media: Sequence[MediaSpan], place: range) -> Iterator[tuple[MediaSpan, range]]:
    for span in media:
        if part := range(max(place.start, span.start), min(place.stop, span.end)):
            yield span, part


def _within(part: range, start: int) -> slice:
    return slice(part.start - start, part.stop - start)

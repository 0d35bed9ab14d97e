"""A KV cache in pages. Where layers differ, it has a pool for each kind, under one capacity."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from stoker.backends.page_pools import PagePool
from stoker.backends.pages import whole_blocks
from stoker.core.backend import Chunk, Handle, Limits, Reservation, Segment, floor_to_block


class PagedKvCache:
    """Each pool has room for all of the capacity, but together they commit no more than that."""

    def __init__(self, pools: Sequence[PagePool], limits: Limits) -> None:
        self.limits = limits
        self.pools = pools
        self._capacity = limits.capacity

    def create(self) -> Handle:
        [handle] = {pool.create() for pool in self.pools}
        return handle

    def resume_point(self, handle: Handle, position: int) -> int:
        return position if all(pool.can_resume(handle, position) for pool in self.pools) else 0

    def fork(self, source: Handle, length: int) -> Handle:
        [handle] = {pool.fork(source, length) for pool in self.pools}
        return handle

    def truncate(self, handle: Handle, length: int) -> None:
        for pool in self.pools:
            pool.truncate(handle, length)

    def free(self, handle: Handle) -> None:
        for pool in self.pools:
            pool.free(handle)

    def length(self, handle: Handle) -> int:
        return self.pools[0][handle].length

    def extend(self, chunks: Sequence[Chunk]) -> None:
        """Gives them their pages. Those of any sequence may move."""
        for pool in self.pools:
            for chunk in chunks:
                pool.extend(chunk.handle, len(chunk.tokens))
        self._stay_within_capacity()

    def slide(self, chunks: Sequence[Chunk]) -> None:
        """Once they have run, lets go of the pages that not even a rejected draft leads back to."""
        for pool in self.pools:
            for chunk in chunks:
                settled = pool[chunk.handle].length - chunk.draft_count
                pool.forget(chunk.handle, pool.first_needed(settled))

    def free_tokens(self) -> int:
        return self._capacity - sum(pool.used * pool.cost for pool in self.pools)

    def tokens_to_append(self, handle: Handle, count: int) -> int:
        return sum(pool.pages_to_append(handle, count) * pool.cost for pool in self.pools)

    def tokens_required(self, reservations: Iterable[Reservation]) -> int:
        reservations = list(reservations)
        return sum(pool.pages_required(reservations) * pool.cost for pool in self.pools)

    def resize(self, growth: int) -> None:
        self._capacity = self.limits.capacity + growth
        self._stay_within_capacity()

    def segments(self, handle: Handle, saved: int, end: int) -> list[Segment]:
        """Windows and recurrent state are only in the last, which has them whole."""
        if all(pool.keeps_all for pool in self.pools):
            return whole_blocks(saved, end)
        if saved >= end:
            return []
        has_blocks = any(pool.keeps_all for pool in self.pools)
        last = Segment(floor_to_block(end - 1) if has_blocks else 0, end)
        return [*whole_blocks(saved, last.start, partial=True), last]

    def export(self, handle: Handle, segment: Segment) -> bytes:
        return b"".join(
            array[page].data
            for pool, pages in self._parts(segment)
            for page in pool[handle].pages[pages.start : pages.stop]
            for array in pool.arrays
        )

    def restore(self, handle: Handle, segment: Segment, state: bytes) -> bool:
        parts = list(self._parts(segment))
        if len(state) != sum(len(pages) * pool.page_bytes for pool, pages in parts):
            return False
        for pool, pages in parts:
            if pool.keeps_all:
                pool.extend(handle, segment.end - segment.start)
            else:
                pool.renew(handle, segment.end, pages.start)
        self._stay_within_capacity()
        rest = np.frombuffer(state, np.uint8)
        for pool, pages in parts:
            for page in pool[handle].pages[pages.start :]:
                for array in pool.arrays:
                    array[page], rest = rest[: array.shape[1]], rest[array.shape[1] :]
        return True

    def _parts(self, segment: Segment) -> Iterator[tuple[PagePool, range]]:
        """Which of a sequence's pages it holds, in each pool."""
        for pool in self.pools:
            end = pool.pages_for(segment.end)
            if pool.keeps_all:
                yield pool, range(segment.start // pool.page_tokens, end)
            else:
                yield pool, range(end if segment.partial else pool.first_needed(segment.end), end)

    def _stay_within_capacity(self) -> None:
        """Free pages still take memory, which goes back once another pool or model needs it."""
        if sum(pool.committed * pool.cost for pool in self.pools) > self._capacity:
            for pool in self.pools:
                pool.compact()

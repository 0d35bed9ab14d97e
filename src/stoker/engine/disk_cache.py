"""The part of the prefix cache that outlives the worker.

A prefix is saved as a chain of segments, which the back end chooses. Each is a file, named by its
range and a hash of the cache key up to its end. So files hold no prompt text, no index is needed,
and a longer conversation only adds segments.
"""

import hashlib
import math
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from stoker.core.backend import Backend, Handle
from stoker.engine.cache_key import CacheKey
from stoker.engine.prefix_cache import PrefixCache
from stoker.engine.state_folder import StateFolder

FORMAT_VERSION = 2
WORTH_SAVING_TOKENS = 256
_LONGEST_BACKLOG = 256
_MAX_SHARE_OF_CAP = 0.8
_RELIST_SECONDS = 30
"""How soon a range is noticed that only another server has saved."""
_RANGE = re.compile(r"(\d+)-(\d+)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Segment:
    start: int
    end: int
    name: str


class DiskCache:
    def __init__(self, backend: Backend, root: Path, cap_bytes: int) -> None:
        identity = f"{FORMAT_VERSION}:{backend.fingerprint}".encode()
        name = f"v{FORMAT_VERSION}-{hashlib.blake2b(identity, digest_size=16).hexdigest()}"
        self._backend = backend
        self._folder = StateFolder(root, name, cap_bytes)
        self._ranges: set[range] = set()
        """All that the folder's files cover. Names are probed for just these."""
        self._listed_at = -math.inf
        self._backlog: deque[CacheKey] = deque(maxlen=_LONGEST_BACKLOG)
        self._saving: Iterator[Segment] | None = None
        self._writer = ThreadPoolExecutor(1, "disk-cache")
        self._writing: Future[None] | None = None
        self._writer.submit(self._folder.remove_siblings, "v1-*")

    @property
    def backlogged(self) -> bool:
        return bool(self._backlog or self._saving)

    def find(self, key: CacheKey) -> list[Segment]:
        """The chain of saved segments that reaches furthest into the key."""
        self._list_folder()
        within = (each for each in self._ranges if each.stop <= len(key))
        last: dict[int, Segment | None] = {0: None}
        for segment in _named(key, sorted(within, key=lambda each: (each.stop, each.start))):
            if segment.start in last and segment.name in self._folder:
                last.setdefault(segment.end, segment)
        chain: list[Segment] = []
        while link := last[chain[-1].start if chain else max(last)]:
            chain.append(link)
        return chain[::-1]

    def restore(self, handle: Handle, segment: Segment) -> bool:
        state = self._folder.read(segment.name)
        if state is not None and self._backend.restore(handle, segment.end, state):
            return True
        self._folder.remove(segment.name)
        return False

    def save_later(self, key: CacheKey) -> None:
        """As much of it is saved as is still in memory when its turn comes."""
        if len(key) >= WORTH_SAVING_TOKENS:
            self._backlog.append(key)

    def save_segment(self, cache: PrefixCache, *, wait: bool) -> None:
        """Copies at most one segment out of the back end. Another thread writes it."""
        if self._writing and not (wait or self._writing.done()):
            return
        if self._writing:
            self._writing.result()
        if self._saving is None and self._backlog:
            self._saving = self._save(cache, self._backlog.popleft())
        if self._saving and next(self._saving, None) is None:
            self._saving = None

    def close(self) -> None:
        self._writer.shutdown()

    def _save(self, cache: PrefixCache, key: CacheKey) -> Iterator[Segment]:
        chain = self.find(key)
        while found := self._next_segment(cache, key, saved=chain[-1].end if chain else 0):
            handle, segment = found
            state = self._backend.export(handle, segment.start, segment.end)
            chain_bytes = len(state) * segment.end / (segment.end - segment.start)
            if chain_bytes > _MAX_SHARE_OF_CAP * self._folder.cap_bytes:
                break  # It would evict its own first segments.
            chain = [*(each for each in chain if each.end <= segment.start), segment]
            self._ranges.add(range(segment.start, segment.end))
            if segment.name not in self._folder:
                self._writing = self._writer.submit(self._folder.write, segment.name, state)
            yield segment
        # Later segments are dated older, so that a chain is evicted from its tail.
        self._writing = self._writer.submit(self._folder.touch, [each.name for each in chain])

    def _next_segment(
        self, cache: PrefixCache, key: CacheKey, saved: int
    ) -> tuple[Handle, Segment] | None:
        """It is looked up anew each time, since the cache changes between steps."""
        for entry, shared in cache.matches(key):
            if shared <= saved:
                break
            for span in self._backend.segments(entry.handle, saved)[:1]:
                if saved < span.stop <= shared:
                    return entry.handle, next(_named(key, [span]))
            if self._backend.resume_point(entry.handle, shared) == shared:
                break  # An entry that shares less has nothing that this one lacks.
        return None

    def _list_folder(self) -> None:
        if time.monotonic() - self._listed_at > _RELIST_SECONDS:
            self._listed_at = time.monotonic()
            spans = {name.rpartition("-")[0] for name in self._folder.names()}
            matches = filter(None, map(_RANGE.fullmatch, spans))
            self._ranges = {range(int(each[1]), int(each[2])) for each in matches} - {range(0)}


def _named(key: CacheKey, ranges: Iterable[range]) -> Iterator[Segment]:
    ranges = list(ranges)
    for each, digest in zip(ranges, key.digests(each.stop for each in ranges), strict=True):
        yield Segment(each.start, each.stop, f"{each.start}-{each.stop}-{digest}")

"""The part of the prefix cache that outlives the worker.

A prefix is saved as a chain of segments, which the back end chooses. Each is a file, named by its
range and a hash of the cache key up to its end. So files hold no prompt text, no index is needed,
and a longer conversation only adds segments.
"""

import hashlib
import re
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
        self._names: frozenset[str] = frozenset()
        self._ranges: list[range] = []
        self._backlog: deque[CacheKey] = deque(maxlen=_LONGEST_BACKLOG)
        self._saving: Iterator[None] | None = None
        self._writer = ThreadPoolExecutor(1, "disk-cache")
        self._writing: Future[None] | None = None
        self._writer.submit(self._folder.remove_siblings, "v1-*")

    @property
    def backlogged(self) -> bool:
        return bool(self._backlog or self._saving)

    def find(self, key: CacheKey) -> list[Segment]:
        """The chain of saved segments that reaches furthest into the key."""
        self._list_folder()
        last: dict[int, Segment | None] = {0: None}
        for segment in _named(key, (each for each in self._ranges if each.stop <= len(key))):
            if segment.start in last and segment.name in self._names:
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
        if self._saving and next(self._saving, StopIteration):
            self._saving = None

    def close(self) -> None:
        self._writer.shutdown()

    def _save(self, cache: PrefixCache, key: CacheKey) -> Iterator[None]:
        chain = self.find(key)
        while found := self._next_segment(cache, key, saved=chain[-1].end if chain else 0):
            handle, segment = found
            state = self._backend.export(handle, segment.start, segment.end)
            if len(state) * segment.end > 0.8 * self._folder.cap_bytes * _length(segment):
                break  # Going on would push out this prefix's own beginning.
            chain = [*(each for each in chain if each.end <= segment.start), segment]
            if segment.name not in self._names:
                self._writing = self._writer.submit(self._folder.write, segment.name, state)
            yield
        # A segment is useless without those before it, so ends must be the first to go.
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
        return None

    def _list_folder(self) -> None:
        if (names := self._folder.names()) is not self._names:
            spans = map(_RANGE.fullmatch, {name.rpartition("-")[0] for name in names})
            ranges = (range(int(span[1]), int(span[2])) for span in spans if span)
            self._names = names
            self._ranges = sorted(filter(None, ranges), key=lambda each: (each.stop, each.start))


def _named(key: CacheKey, ranges: Iterable[range]) -> Iterator[Segment]:
    ranges = list(ranges)
    for each, digest in zip(ranges, key.digests(each.stop for each in ranges), strict=True):
        yield Segment(each.start, each.stop, f"{each.start}-{each.stop}-{digest}")


def _length(segment: Segment) -> int:
    return segment.end - segment.start

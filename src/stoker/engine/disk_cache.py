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
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from stoker.core.backend import Backend, Handle, Segment
from stoker.engine.cache_key import CacheKey
from stoker.engine.prefix_cache import PrefixCache
from stoker.engine.state_folder import StateFolder

FORMAT_VERSION = 2
WORTH_SAVING_TOKENS = 256
_LONGEST_BACKLOG = 256
_MAX_SHARE_OF_CAP = 0.8
_RELIST_SECONDS = 30
"""How soon a range is noticed that only another server has saved."""
_RANGE = re.compile(r"(\d+)-(\d+)(p?)", re.ASCII)


@dataclass(frozen=True, slots=True)
class SegmentFile:
    segment: Segment
    name: str


class DiskCache:
    def __init__(self, backend: Backend, root: Path, cap_bytes: int) -> None:
        identity = f"{FORMAT_VERSION}:{backend.fingerprint}".encode()
        name = f"v{FORMAT_VERSION}-{hashlib.blake2b(identity, digest_size=16).hexdigest()}"
        self._backend = backend
        self._folder = StateFolder(root, name, cap_bytes)
        self._segments: set[Segment] = set()
        """All that the folder's files cover. Names are probed for just these."""
        self._listed_at = -math.inf
        self._backlog: deque[CacheKey] = deque(maxlen=_LONGEST_BACKLOG)
        self._saving: Iterator[SegmentFile] | None = None
        self._writer = ThreadPoolExecutor(1, "disk-cache")
        self._writing: Future[None] | None = None
        self._writer.submit(self._folder.remove_siblings, "v1-*")

    @property
    def backlogged(self) -> bool:
        return bool(self._backlog or self._saving)

    def find(self, key: CacheKey) -> list[SegmentFile]:
        """The chain of saved segments that reaches the furthest resume point in the key."""
        self._list_folder()
        within = (each for each in self._segments if each.end <= len(key))
        reaching: dict[int, SegmentFile | None] = {0: None}
        furthest = None
        for file in _named(key, sorted(within, key=lambda each: (each.end, each))):
            if file.segment.start in reaching and file.name in self._folder:
                if file.segment.partial or file.segment.end not in reaching:
                    reaching[file.segment.end] = file  # On the way, the smaller file will do.
                furthest = furthest if file.segment.partial else file
        chain = [furthest] if furthest else []
        while chain and (link := reaching[chain[-1].segment.start]):
            chain.append(link)
        return chain[::-1]

    def restore(self, handle: Handle, file: SegmentFile) -> bool:
        state = self._folder.read(file.name)
        if state is not None and self._backend.restore(handle, file.segment, state):
            return True
        self._folder.remove(file.name)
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

    def _save(self, cache: PrefixCache, key: CacheKey) -> Iterator[SegmentFile]:
        chain = self.find(key)
        while found := self._next_segment(cache, key, saved=end_of(chain)):
            handle, segment = found
            [file], state = _named(key, [segment]), self._backend.export(handle, segment)
            if self._chain_bytes(segment, len(state)) > _MAX_SHARE_OF_CAP * self._folder.cap_bytes:
                break  # It would evict its own first segments.
            chain = [*(each for each in chain if each.segment.end <= segment.start), file]
            self._segments.add(segment)
            if file.name not in self._folder:
                self._writing = self._writer.submit(self._folder.write, file.name, state)
            del state  # A checkpoint can take hundreds of megabytes.
            yield file
        # Later segments are dated older, so that a chain is evicted from its tail.
        self._writing = self._writer.submit(self._folder.touch, [each.name for each in chain])

    def _chain_bytes(self, segment: Segment, size: int) -> float:
        """At the least, up to a segment of this size. A checkpoint's says nothing of the others."""
        if self._backend.limits.needs_checkpoints and not segment.partial:
            return size
        return size * segment.end / (segment.end - segment.start)

    def _next_segment(
        self, cache: PrefixCache, key: CacheKey, saved: int
    ) -> tuple[Handle, Segment] | None:
        """It is looked up anew each time, since the cache changes between steps."""
        for entry, shared in cache.matches(key):
            if shared <= saved:
                break
            end = self._backend.resume_point(entry.handle, shared)
            for segment in self._backend.segments(entry.handle, saved, end):
                return entry.handle, segment
            if end == shared:
                break  # An entry that shares less has nothing that this one lacks.
        return None

    def _list_folder(self) -> None:
        if time.monotonic() - self._listed_at > _RELIST_SECONDS:
            self._listed_at = time.monotonic()
            spans = {name.rpartition("-")[0] for name in self._folder.names()}
            matches = filter(None, map(_RANGE.fullmatch, spans))
            found = (Segment(int(each[1]), int(each[2]), bool(each[3])) for each in matches)
            self._segments = {each for each in found if each.start < each.end}


def end_of(chain: list[SegmentFile]) -> int:
    return chain[-1].segment.end if chain else 0


def _named(key: CacheKey, segments: list[Segment]) -> Iterator[SegmentFile]:
    for each, digest in zip(segments, key.digests(each.end for each in segments), strict=True):
        yield SegmentFile(each, f"{each.start}-{each.end}{'p' * each.partial}-{digest}")

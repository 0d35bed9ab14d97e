"""Prefixes that outlive the worker.

A segment is named by its end and a hash of the salt and every token up to there, so files hold no
prompt text and no index is needed. State kept by token is cut into segments of equal length, and a
longer conversation only adds segments. Other state is one segment from the start.
"""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from stoker.core.backend import SEGMENT_TOKENS, Backend, Handle
from stoker.engine.prefix_cache import PrefixCache
from stoker.engine.state_folder import StateFolder
from stoker.engine.tokens import Tokens

FORMAT_VERSION = 1
WORTH_SAVING_TOKENS = 256
_LONGEST_BACKLOG = 256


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
        self._backlog: deque[tuple[str, Tokens]] = deque(maxlen=_LONGEST_BACKLOG)
        self._saving: Iterator[None] | None = None
        self._writer = ThreadPoolExecutor(1, "disk-cache")
        self._writing: Future[None] | None = None

    @property
    def backlogged(self) -> bool:
        return bool(self._backlog or self._saving)

    def find(self, salt: str, tokens: Tokens, held: int) -> list[Segment]:
        """Saved segments that take a sequence which holds `held` of `tokens` further."""
        if self._backend.limits.rewinds:
            wanted = (segment for segment in self._segments(salt, tokens) if segment.end > held)
            return list(takewhile(lambda segment: segment.name in self._folder, wanted))
        names = set(self._folder.names())
        ends = {int(end) for name in names if (end := name.partition("-")[0]).isdecimal()}
        candidates = _named(salt, tokens, sorted(end for end in ends if held < end <= len(tokens)))
        return [Segment(0, end, name) for end, name in candidates if name in names][-1:]

    def restore(self, handle: Handle, segment: Segment) -> bool:
        state = self._folder.read(segment.name)
        if state is not None and self._backend.restore(handle, segment.end, state):
            return True
        self._folder.remove(segment.name)
        return False

    def remember(self, salt: str, tokens: Tokens) -> None:
        """Notes a prefix to save later, if it is still in memory then."""
        if len(tokens) >= WORTH_SAVING_TOKENS:
            self._backlog.append((salt, tokens))

    def save_some(self, cache: PrefixCache, *, wait: bool) -> None:
        """Copies at most one segment out of the back end. Another thread writes it."""
        if self._writing and not (wait or self._writing.done()):
            return
        if self._saving is None and self._backlog:
            self._saving = self._save(cache, *self._backlog.popleft())
        if self._saving and next(self._saving, StopIteration):
            self._saving = None

    def close(self) -> None:
        self._writer.shutdown()

    def _save(self, cache: PrefixCache, salt: str, tokens: Tokens) -> Iterator[None]:
        segments = self._segments(salt, tokens)
        for count, segment in enumerate(segments, 1):
            if self._writing:
                self._writing.result()
            if segment.name in self._folder:
                self._folder.touch([segment.name])
                continue
            match = cache.find(salt, tokens[: segment.end], use=False)
            if match.handle is None or match.length < segment.end:
                break
            state = self._backend.export(match.handle, segment.start, segment.end)
            if count * len(state) > self._folder.cap_bytes * 0.8:
                break  # Going on would push out this prefix's own beginning.
            self._writing = self._writer.submit(self._folder.write, segment.name, state)
            yield
        # A segment is useless without those before it, so ends must be the first to go.
        self._writing = self._writer.submit(self._folder.touch, [each.name for each in segments])

    def _segments(self, salt: str, tokens: Tokens) -> list[Segment]:
        if not self._backend.limits.rewinds:
            return [Segment(0, end, name) for end, name in _named(salt, tokens, [len(tokens)])]
        ends = range(SEGMENT_TOKENS, len(tokens) + 1, SEGMENT_TOKENS)
        return [
            Segment(end - SEGMENT_TOKENS, end, name) for end, name in _named(salt, tokens, ends)
        ]


def _named(salt: str, tokens: Tokens, ends: Iterable[int]) -> Iterator[tuple[int, str]]:
    digest = hashlib.blake2b(hashlib.blake2b(salt.encode()).digest(), digest_size=20)
    start = 0
    for end in ends:
        digest.update(tokens[start:end])
        start = end
        yield end, f"{end}-{digest.hexdigest()}"

"""Computed state that no request is using, kept for the next one that begins the same way.

Invariants:
- Each entry owns one handle, which holds exactly the tokens of the entry's key.
- Entries are sorted by key, so the further one is from a key, the less it shares with it.
- An entry is dropped in favour of a longer one that can resume from its end.
"""

import bisect
import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from stoker.core.backend import Backend, Handle, Reservation, floor_to_block
from stoker.engine.cache_key import CacheKey
from stoker.engine.logprobs import PromptLogprobs

_SHARED_KEY_TOKENS = 4_000_000
_LOGPROB_BYTES = 48 * 2**20
_by_key = attrgetter("key")


@dataclass(eq=False, slots=True)
class Entry:
    key: CacheKey
    handle: Handle
    prompt_logprobs: PromptLogprobs
    full_length: int
    """Its length before any of its tail was evicted."""


class PrefixCache:
    def __init__(self, backend: Backend, max_entries: int | None = None) -> None:
        self._backend = backend
        self._max_entries = max_entries
        self._entries: list[Entry] = []
        self._last_used: OrderedDict[Entry, int] = OrderedDict()  # Least recently used first.
        self._uses = 0
        self._tokens: int | None = None

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, entry: Entry) -> bool:
        return entry in self._last_used

    @property
    def tokens(self) -> int:
        """The capacity that its entries take. It is worked out again only once they change."""
        if self._tokens is None:
            self._tokens = self._backend.tokens_required(
                Reservation(each.handle, len(each.key), len(each.key)) for each in self._entries
            )
        return self._tokens

    def matches(self, key: CacheKey) -> Iterator[tuple[Entry, int]]:
        """Entries and how many tokens each shares with the key, most first."""

        def walk(indices: Iterable[int]) -> Iterator[tuple[Entry, int]]:
            for index in indices:
                entry = self._entries[index]
                if not (shared := key.shared_length(entry.key)):
                    return
                yield entry, shared

        at = self._index(key)
        before, after = walk(reversed(range(at))), walk(range(at, len(self)))
        return heapq.merge(before, after, key=lambda match: -match[1])

    def insert(self, key: CacheKey, handle: Handle, logprobs: PromptLogprobs | None = None) -> None:
        """Takes the handle over."""
        logprobs = (logprobs or PromptLogprobs()).prefix(len(key))
        self.touch(self._place(Entry(key, handle, logprobs, len(key))))
        self._bound_metadata()
        if self._max_entries and len(self) > self._max_entries:
            self.evict_entry()

    def remove(self, entry: Entry) -> None:
        del self._entries[self._index(entry.key)]
        self._free(entry)

    def touch(self, entry: Entry) -> None:
        self._uses += 1
        self._last_used[entry] = self._uses
        self._last_used.move_to_end(entry)

    def make_room(self, appends: list[tuple[Handle, int]]) -> bool:
        """Evicts until so many tokens can be appended to each handle. False if they cannot."""
        return self.evict_until(partial(has_room, self._backend, appends))

    def evict_until(self, is_done: Callable[[], bool]) -> bool:
        """Cuts a block off the stalest entry, again and again. False if none is left."""
        if is_done():
            return True
        heap = [self._ranked(entry) for entry in self._entries]
        heapq.heapify(heap)
        while heap and not is_done():
            *_, entry = heapq.heappop(heap)
            self._evict_block(entry)
            if entry in self._last_used:
                heapq.heappush(heap, self._ranked(entry))
        return is_done()

    def evict_entry(self, sparing: Handle | None = None) -> bool:
        """Frees the handle of the least recently used entry. False if there is none."""
        entry = next((each for each in self._last_used if each.handle != sparing), None)
        if entry:
            self.remove(entry)
        return entry is not None

    def _ranked(self, entry: Entry) -> tuple[float, int, Entry]:
        """Staleness is an entry's age, weighted by the share of it that is left.

        Under plain LRU, conversations that take turns and do not quite fit would each be evicted
        whole just before their next turn. This way the oldest few each lose their tail.
        """
        used = self._last_used[entry]
        return -(self._uses - used + 1) * len(entry.key) / entry.full_length, used, entry

    def _evict_block(self, entry: Entry) -> None:
        """It goes back to the resume point at or before the start of its last block."""
        last_block = floor_to_block(len(entry.key) - 1)
        if not (length := self._backend.resume_point(entry.handle, last_block)):
            self.remove(entry)
            return
        del self._entries[self._index(entry.key)]
        self._backend.truncate(entry.handle, length)
        entry.key = entry.key.prefix(length)
        entry.prompt_logprobs = entry.prompt_logprobs.prefix(length)
        self._place(entry)

    def _bound_metadata(self) -> None:
        """Entries share the pages of a common prefix, but each has its own key and logprobs."""
        limits = self._backend.limits
        key_tokens = _SHARED_KEY_TOKENS + limits.capacity + limits.max_growth
        logprob_bytes = _LOGPROB_BYTES
        for entry in list(reversed(self._last_used)):
            key_tokens -= len(entry.key)
            logprob_bytes -= entry.prompt_logprobs.nbytes
            if key_tokens < 0:
                self.remove(entry)
            elif logprob_bytes < 0:
                entry.prompt_logprobs = PromptLogprobs()

    def _place(self, entry: Entry) -> Entry:
        """Returns the entry that now serves its key."""
        self._tokens = None
        at = self._index(entry.key)
        if at < len(self) and self._absorb(self._entries[at], entry):
            return self._entries[at]
        self._entries.insert(at, entry)
        if at and self._absorb(entry, self._entries[at - 1]):
            del self._entries[at - 1]
        return entry

    def _absorb(self, longer: Entry, shorter: Entry) -> bool:
        """Frees the shorter entry if the longer one can stand in for it."""
        shared = longer.key.shared_length(shorter.key)
        if self._backend.resume_point(longer.handle, shared) < len(shorter.key):
            return False
        longer.prompt_logprobs = longer.prompt_logprobs.or_better(shorter.prompt_logprobs)
        self._free(shorter)
        return True

    def _free(self, entry: Entry) -> None:
        self._tokens = None
        self._last_used.pop(entry, None)
        self._backend.free(entry.handle)

    def _index(self, key: CacheKey) -> int:
        return bisect.bisect_left(self._entries, key, key=_by_key)


def has_room(backend: Backend, appends: list[tuple[Handle, int]]) -> bool:
    """Evicting can make a shared page private, so this is asked again after each block."""
    return sum(backend.tokens_to_append(*each) for each in appends) <= backend.free_tokens()

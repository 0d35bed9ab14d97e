"""Computed state that no request is using, kept for the next one that begins the same way.

Invariants:
- Each entry owns one handle, which holds exactly the entry's tokens.
- Keys are sorted, so the entry that shares most with a prompt is one of its two neighbours.
- Where the back end rewinds, no entry is a prefix of another: the longer one serves for both.
"""

import bisect
import hashlib
from collections import OrderedDict
from dataclasses import dataclass

from stoker.core.backend import Backend, Handle
from stoker.engine.tokens import TOKEN_BYTES, Tokens, shared_length

_SALT_BYTES = 16


@dataclass(frozen=True, slots=True)
class Match:
    handle: Handle | None = None
    length: int = 0
    diverged_at: int | None = None


class PrefixCache:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._rewinds = backend.limits.rewinds
        self._keys: list[bytes] = []
        self._handles: OrderedDict[bytes, Handle] = OrderedDict()  # Least recently used first.

    def __len__(self) -> int:
        return len(self._keys)

    def find(self, salt: str, tokens: Tokens, *, use: bool = True) -> Match:
        """The entry that can stand in for the longest prefix of `tokens`."""
        key = _key(salt, tokens)
        closest, shared = self._closest(key)
        if closest is None:
            return Match()
        diverged_at = shared if shared < min(_length(closest), len(tokens)) else None
        if not self._rewinds:
            closest = self._longest_prefix(key)
            if closest is None:
                return Match(diverged_at=diverged_at)
            shared = _length(closest)
        if use and 2 * shared >= _length(closest):  # A common greeting keeps no long entry alive.
            self._handles.move_to_end(closest)
        return Match(self._handles[closest], shared, diverged_at)

    def keep(self, salt: str, tokens: Tokens, handle: Handle) -> None:
        """Takes the handle over."""
        key = _key(salt, tokens)
        at = bisect.bisect_left(self._keys, key)
        if at < len(self._keys) and self._serves_for(self._keys[at], key):
            self._handles.move_to_end(self._keys[at])
            self._backend.free(handle)
            return
        self._keys.insert(at, key)
        self._handles[key] = handle
        if at and self._serves_for(key, self._keys[at - 1]):
            self._remove(self._keys[at - 1])

    def evict(self) -> bool:
        """Frees the least recently used entry, if there is any."""
        if not self._keys:
            return False
        self._remove(next(iter(self._handles)))
        return True

    def _serves_for(self, key: bytes, other: bytes) -> bool:
        return key.startswith(other) if self._rewinds else key == other

    def _closest(self, key: bytes) -> tuple[bytes | None, int]:
        at = bisect.bisect_right(self._keys, key)
        neighbours = self._keys[max(at - 1, 0) : at + 1]
        shared, closest = max(
            ((_shared(key, other), other) for other in neighbours), default=(0, None)
        )
        return (closest, shared) if shared > 0 else (None, 0)

    def _longest_prefix(self, key: bytes) -> bytes | None:
        while at := bisect.bisect_right(self._keys, key):
            before = self._keys[at - 1]
            if key.startswith(before):
                return before
            if (shared := _shared(key, before)) <= 0:
                break
            key = key[: _SALT_BYTES + shared * TOKEN_BYTES]
        return None

    def _remove(self, key: bytes) -> None:
        del self._keys[bisect.bisect_left(self._keys, key)]
        self._backend.free(self._handles.pop(key))


def _key(salt: str, tokens: Tokens) -> bytes:
    return hashlib.blake2b(salt.encode(), digest_size=_SALT_BYTES).digest() + tokens.tobytes()


def _length(key: bytes) -> int:
    return (len(key) - _SALT_BYTES) // TOKEN_BYTES


def _shared(key: bytes, other: bytes) -> int:
    """Negative if the salts differ."""
    return shared_length(key, other) - _SALT_BYTES // TOKEN_BYTES

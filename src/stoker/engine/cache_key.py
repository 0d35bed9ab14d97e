"""What computed state depends on. The memory cache, the disk cache and sharing in flight all
compare these keys, and never tokens."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from stoker.core.engine import EngineRequest
from stoker.engine.tokens import Tokens, shared_length

_POSITION = np.dtype("<u8")
_MEDIA_BIT = np.uint64(1 << 63)


@dataclass(frozen=True, order=True, slots=True)
class CacheKey:
    """In sorted order, keys that share a prefix are next to each other."""

    namespace: bytes
    """A hash of the salt and the adapter. Keys of two namespaces share nothing."""
    positions: bytes
    """For each position its token id, or a hash of the image or other media that it stands for."""

    @classmethod
    def of_prompt(cls, request: EngineRequest) -> Self:
        positions = np.array(request.prompt, _POSITION)
        for media in request.media:
            stream = hashlib.shake_128(media.digest).digest(media.length * _POSITION.itemsize)
            hashes = np.frombuffer(stream, _POSITION) | _MEDIA_BIT
            positions[media.start : media.start + media.length] = hashes
        namespace = ascii((request.cache_salt, request.adapter)).encode()
        return cls(hashlib.blake2b(namespace, digest_size=32).digest(), positions.tobytes())

    def __len__(self) -> int:
        return len(self.positions) // _POSITION.itemsize

    def prefix(self, length: int) -> "CacheKey":
        return CacheKey(self.namespace, self.positions[: length * _POSITION.itemsize])

    def extended(self, tokens: Tokens) -> "CacheKey":
        return CacheKey(self.namespace, self.positions + np.array(tokens, _POSITION).tobytes())

    def starts_with(self, other: "CacheKey") -> bool:
        """Far quicker than `shared_length`."""
        return self.namespace == other.namespace and self.positions.startswith(other.positions)

    def shared_length(self, other: "CacheKey") -> int:
        if self.namespace != other.namespace:
            return 0
        return shared_length(*(np.frombuffer(key.positions, _POSITION) for key in (self, other)))

    def digests(self, lengths: Iterable[int]) -> Iterator[str]:
        """A hash of each of these prefixes, which are in ascending order."""
        digest, start = hashlib.blake2b(self.namespace, digest_size=20), 0
        for length in lengths:
            digest.update(self.positions[start : (start := length * _POSITION.itemsize)])
            yield digest.hexdigest()

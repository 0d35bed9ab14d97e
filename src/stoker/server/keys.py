"""API keys. Only their digests are kept."""

import hashlib
import hmac
from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Caller:
    owner: str = ""
    """Partitions the prefix cache and stored responses by key. It is the same on every server."""
    number: int | None = None
    """The key's place among those given, which is all that the log says of it."""


class Keys:
    def __init__(self, keys: Iterable[str]) -> None:
        self._digests = list(dict.fromkeys(map(_digest, keys)))

    def __bool__(self) -> bool:
        return bool(self._digests)

    def identify(self, key: str) -> Caller | None:
        """Takes the same time whichever key matches, and however nearly."""
        offered = _digest(key)
        matches = [hmac.compare_digest(offered, known) for known in self._digests]
        return Caller(offered.hex()[:32], matches.index(True) + 1) if any(matches) else None


def offered_keys(headers: Mapping[str, str]) -> list[str]:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else ""
    # Anthropic's clients may send both, with a placeholder in one.
    return [key for key in (bearer, headers.get("x-api-key")) if key]


def _digest(key: str) -> bytes:
    return hashlib.sha256(b"stoker key 1:" + key.encode()).digest()

"""The `tokenizer.ggml` entries of a GGUF file, checked."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, TypeVar

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.formats.gguf import Gguf

log = logging.getLogger(__name__)

_PREFIX = "tokenizer.ggml."
LISTS = tuple(_PREFIX + name for name in ("tokens", "merges", "token_type", "scores"))
"""What `read_gguf` must not skip. The last two are lists of strings only in a damaged file."""
_ROLES = {
    "bos": "bos",
    "eos": "eos",
    "eot": "eot",
    "eom": "eom",
    "unk": "unknown",
    "pad": "padding",
    "sep": "seperator",  # The format spells it so.
}
_INTEGERS = "BbHhIiQq"
_EXPECTED = {str: "a string", bool: "true or false", int: "an integer", list: "a list of strings"}
_CURE = "Download it again, or take another conversion of the model."
_Value = TypeVar("_Value")


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """None, or an empty value, stands for what the file does not say."""

    path: Path
    architecture: str
    name: str
    model: str
    pre: str
    tokens: Sequence[bytes]
    types: Sequence[int]
    scores: Sequence[float]
    merges: bytes | None
    """With a NUL between them. As a list they would take five times the memory."""
    roles: Mapping[str, int]
    end_tokens: Sequence[int]
    """Only Ollama's files list them."""
    suppressed: Sequence[int]
    adds_bos: bool | None
    adds_eos: bool | None
    adds_space: bool | None


def read_vocabulary(file: Gguf) -> Vocabulary:
    """Its checks also guard llama.cpp, which would abort the process over some of these faults."""
    entries = _Entries(file)
    model, tokens = entries.value("model", str), entries.value("tokens", list)
    if not tokens or not model or model in ("none", "no_vocab"):
        raise UnsupportedModelError(
            f"{entries.path} holds no tokenizer, so it cannot read text. Choose a language model."
        )
    embedding = file.tensors.get("token_embd.weight")
    if embedding and file.architecture in ("gemma3", "gemma-embedding"):
        tokens = tokens[: embedding.shape[0]]  # Ollama's files add an image token that has no row.
    _require_distinct(entries.path, tokens)
    if model == "llama":
        _require_bytes(entries.path, tokens)
    size, merges = len(tokens), entries.value("merges", list)
    return Vocabulary(
        path=entries.path,
        architecture=file.architecture,
        name=str(file.metadata.get("general.name", "")),
        model=model,
        pre=entries.value("pre", str) or "",
        tokens=tokens,
        types=entries.per_token("token_type", _INTEGERS, size) or [TokenType.NORMAL] * size,
        scores=entries.per_token("scores", f"{_INTEGERS}fd", size),
        merges=None if merges is None else b"\0".join(merges),
        roles=entries.roles(size),
        end_tokens=entries.ids("eos_token_ids", size),
        suppressed=entries.ids("suppress_tokens", size),
        adds_bos=entries.value("add_bos_token", bool),
        adds_eos=entries.value("add_eos_token", bool),
        adds_space=entries.value("add_space_prefix", bool),
    )


class _Entries:
    def __init__(self, file: Gguf) -> None:
        self.path = file.parts[0]
        self._metadata = file.metadata

    def value(self, name: str, kind: type[_Value]) -> _Value | None:
        value: _Value | None = self._metadata.get(_PREFIX + name)
        if value is not None and type(value) is not kind:
            raise self._damage(name, f"should be {_EXPECTED[kind]}")
        return value

    def per_token(self, name: str, layouts: str, size: int) -> Sequence[Any]:
        numbers = self._numbers(name, layouts)
        if numbers is not None and len(numbers) < size:
            raise self._damage(name, f"has {len(numbers):,} items for {size:,} tokens")
        return (numbers or ())[:size]

    def roles(self, size: int) -> dict[str, int]:
        roles = {}
        for role, word in _ROLES.items():
            token = self.value(f"{word}_token_id", int)
            # Some converters write -1 for "none", with or without its sign.
            if token not in (None, -1, 2**32 - 1) and self._held(f"{word}_token_id", [token], size):
                roles[role] = token
        return roles

    def ids(self, name: str, size: int) -> list[int]:
        return self._held(name, self._numbers(name, _INTEGERS) or (), size)

    def _numbers(self, name: str, layouts: str) -> Sequence[Any] | None:
        value = self._metadata.get(_PREFIX + name)
        if value is not None and not (isinstance(value, memoryview) and value.format in layouts):
            raise self._damage(
                name, f"should be a list of {'numbers' if 'f' in layouts else 'integers'}"
            )
        return value

    def _held(self, name: str, tokens: Sequence[int], size: int) -> list[int]:
        held = [token for token in tokens if 0 <= token < size]
        if len(held) < len(tokens):
            log.warning(
                "%s: %s%s names a token beyond the %d that there are, which is ignored.",
                *(self.path, _PREFIX, name, size),
            )
        return held

    def _damage(self, name: str, fault: str) -> ModelError:
        return ModelError(f"{self.path} is damaged: {_PREFIX}{name} {fault}. {_CURE}")


def _require_distinct(path: Path, tokens: Sequence[bytes]) -> None:
    if len(set(tokens)) == len(tokens):
        return
    if repeated := [token for token, count in Counter(tokens).items() if token and count > 1]:
        raise ModelError(
            f"{path} lists the token {repeated[0].decode(errors='replace')!r} twice. {_CURE}"
        )


def _require_bytes(path: Path, tokens: Sequence[bytes]) -> None:
    known = {token for token in tokens if len(token) == 1 or token[:3] == b"<0x"}
    in_utf8 = [*range(0xC0), *range(0xC2, 0xF5)]
    if not all(b"<0x%02X>" % byte in known or bytes([byte]) in known for byte in in_utf8):
        raise UnsupportedModelError(
            f"{path} has no tokens for single bytes, which rare characters need. Serve the "
            "model's safetensors instead."
        )

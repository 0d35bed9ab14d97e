"""A folder's tokenizer, through the tokenizers library."""

import copy
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import tokenizers

from stoker.core.requests import Json
from stoker.tokenizer.spellings import from_byte_level, from_sentencepiece


class HuggingFaceTokenizer:
    def __init__(self, tokenizer: tokenizers.Tokenizer) -> None:
        self._tokenizer = tokenizer
        added = self._tokenizer.get_added_tokens_decoder()
        self._added: dict[int, str] = {index: token.content for index, token in added.items()}
        self.controls = {index: self._added[index] for index in added if added[index].special}
        self.size: int = max(self._tokenizer.get_vocab_size(False), max(added, default=-1) + 1)
        decoder = self._tokenizer.decoder
        self._spelling_to_bytes = _speller(json.loads(decoder.__getstate__()) if decoder else {})

    def encode(self, text: str, *, controls: bool, framed: bool = False) -> list[int]:
        tokenizer = self._tokenizer if controls else self._plain
        # Unlike `encode`, this lets go of the GIL, so a long prompt holds up no stream.
        ids: list[int] = tokenizer.encode_batch_fast([text], add_special_tokens=framed)[0].ids
        return ids

    def encode_pair(self, first: str, second: str) -> tuple[list[int], list[int]]:
        """The framed ids, and the token type of each."""
        encoding = self._tokenizer.encode(first, second)
        return encoding.ids, encoding.type_ids

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=False))

    def token_bytes(self, token: int) -> bytes:
        if token in self._added:
            return self._added[token].encode()
        return self._spelling_to_bytes(self._tokenizer.id_to_token(token) or "")

    @cached_property
    def _plain(self) -> tokenizers.Tokenizer:
        """A second copy, as switching the one would race between threads. Few texts need it."""
        tokenizer = copy.copy(self._tokenizer)
        tokenizer.encode_special_tokens = True
        return tokenizer


def _speller(decoder: Json) -> Callable[[str], bytes]:
    kinds = set(_decoder_kinds(decoder))
    if "ByteLevel" in kinds:
        return from_byte_level
    if "WordPiece" in kinds:
        return lambda piece: (piece[2:] if piece.startswith("##") else f" {piece}").encode()
    return from_sentencepiece


def _decoder_kinds(decoder: Json) -> Iterator[str]:
    yield decoder.get("type", "")
    for part in decoder.get("decoders", ()):
        yield from _decoder_kinds(part)

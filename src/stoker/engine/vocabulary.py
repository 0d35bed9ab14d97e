"""Any `Tokenizer`, in the form that llguidance reads."""

from collections.abc import Iterable

from llguidance import LLTokenizer, TokenizerWrapper

from stoker.core.tokenizer import Tokenizer

CONTROL = b"\xff"
"""Never in UTF-8. Before a control token, it tells that token from its spelling."""
_ANCHOR = "\x02"
"""Stands for the text before, so that no tokenizer adds the space that it begins a text with."""


class Vocabulary:
    """Takes a moment and tens of megabytes to build."""

    def __init__(self, tokenizer: Tokenizer, end_tokens: frozenset[int]) -> None:
        self._tokenizer = tokenizer
        self._special = frozenset(tokenizer.controls) | end_tokens
        self.end_token = min(end_tokens)
        self.trie = LLTokenizer(
            TokenizerWrapper(_Adapter(self, tokenizer, self._special)), eos_token=sorted(end_tokens)
        )

    def encode(self, text: str, *, controls: bool) -> list[int]:
        """Tokens that spell exactly this text in the middle of a reply."""
        tokens = self._tokenizer.encode(_ANCHOR + text, controls=True)
        if not controls and not self._special.isdisjoint(tokens):
            # The tokenizer's plain mode can cost a copy of it, out of the grammar's time.
            return self.trie.greedy_tokenize(text)
        wanted, length, start = text.encode(), 0, len(tokens)
        while start and length < len(wanted):
            start -= 1
            length += len(self._tokenizer.token_bytes(tokens[start]))
        if b"".join(map(self._tokenizer.token_bytes, tokens[start:])) == wanted:
            return tokens[start:]
        return self.trie.greedy_tokenize(text)  # The tokenizer has normalised the text.

    def spell(self, tokens: Iterable[int]) -> bytes:
        return b"".join(
            CONTROL * (token in self._special) + self._tokenizer.token_bytes(token)
            for token in tokens
        )


class _Adapter:
    """The attributes that `TokenizerWrapper` looks for."""

    bos_token_id = None

    def __init__(
        self, vocabulary: Vocabulary, tokenizer: Tokenizer, special: frozenset[int]
    ) -> None:
        self._vocabulary = vocabulary
        self.eos_token_id = vocabulary.end_token
        self.special_token_ids = sorted(special)
        self.tokens = [tokenizer.token_bytes(token) for token in range(tokenizer.size)]

    def __call__(self, text: str) -> list[int]:
        return self._vocabulary.encode(text, controls=False)

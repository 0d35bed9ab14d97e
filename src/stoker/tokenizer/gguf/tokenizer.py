"""A GGUF file's vocabulary as a tokenizer that gives llama.cpp's ids, without llama.cpp."""

import logging
import threading
from collections.abc import Sequence

from stoker.core.errors import ModelError
from stoker.tokenizer.gguf.bpe import Bpe
from stoker.tokenizer.gguf.schemes import GEMMA4, Scheme
from stoker.tokenizer.gguf.special_tokens import SpecialTokens
from stoker.tokenizer.gguf.vocabulary import TokenType, Vocabulary
from stoker.tokenizer.spellings import from_byte_level, from_sentencepiece

log = logging.getLogger(__name__)

_SENTENCEPIECE_ROLES = {"unk": 0, "bos": 1, "eos": 2}
_TEXT_TYPES = frozenset({TokenType.NORMAL, TokenType.USER_DEFINED, TokenType.BYTE})


class GgufTokenizer:
    def __init__(self, vocabulary: Vocabulary, scheme: Scheme) -> None:
        if vocabulary.merges is None and not scheme.by_score:
            raise ModelError(
                f"{vocabulary.path} lacks tokenizer.ggml.merges, without which it cannot read "
                "text. Take another conversion of the model."
            )
        self._vocabulary = vocabulary
        self._scheme = scheme
        self._special = SpecialTokens(vocabulary)
        self._building = threading.Lock()
        self._built: Bpe | None = None
        self._spelling_to_bytes = from_byte_level if scheme.byte_level else from_sentencepiece
        self.size = len(vocabulary.tokens)
        self.controls = self._special.controls
        self.roles = {**(_SENTENCEPIECE_ROLES if scheme.by_score else {}), **vocabulary.roles}
        ends = self._special.ends - {self.roles.get("unk")}
        self.end_tokens = frozenset(ends | {t for role, t in self.roles.items() if role == "eos"})
        # Early files of Gemma 4 wrongly say that it has no BOS.
        adds_bos = scheme is GEMMA4 or _either(vocabulary.adds_bos, scheme.adds_bos)
        self._opening = self._frame("bos") if adds_bos else []
        self._closing = self._frame("eos") if vocabulary.adds_eos else []
        self.adds_bos = bool(self._opening)
        self._space = " " * (scheme.by_score and _either(vocabulary.adds_space, scheme.adds_space))

    def encode(self, text: str, *, controls: bool, framed: bool = False) -> list[int]:
        text = text.encode(errors="replace").decode()  # The library takes no lone surrogates.
        bpe, tokens = self._bpe(), []
        for part in self._special.split(text, controls=controls):
            tokens += [part] if isinstance(part, int) else bpe.encode(self._space + part)
        return self._opening + tokens + self._closing if framed else tokens

    def decode(self, tokens: Sequence[int]) -> str:
        text = b"".join(map(self.token_bytes, tokens)).decode(errors="replace")
        return text.removeprefix(self._space)

    def token_bytes(self, token: int) -> bytes:
        if not 0 <= token < self.size:
            return b""
        spelling = self._vocabulary.tokens[token]
        if token in self._special.ids:
            return spelling
        if self._vocabulary.types[token] not in _TEXT_TYPES:
            return b""
        try:
            return self._spelling_to_bytes(spelling.decode())
        except UnicodeDecodeError:
            return spelling

    def _bpe(self) -> Bpe:
        """Most of the time and memory go here. A worker needs it only for grammars."""
        with self._building:
            self._built = self._built or Bpe(self._vocabulary, self._scheme, self.controls)
            return self._built

    def _frame(self, role: str) -> list[int]:
        if role in self.roles:
            return [self.roles[role]]
        path = self._vocabulary.path
        log.warning(
            "%s calls for a token as %s, and names none. None is added.", path, role.upper()
        )
        return []


def _either(stated: bool | None, default: bool) -> bool:
    return default if stated is None else stated

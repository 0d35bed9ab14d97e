"""A vocabulary that Stoker cannot build, through llama.cpp. Needs the `gguf` extra."""

import ctypes
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import llama_cpp

from stoker.formats.gguf import Gguf
from stoker.formats.llamacpp import LlamaModel

_CONTROL = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
_LONGEST_WORD, _LONGEST_CONTROL = 2048, 64
_WORD_KINDS = (r"[\W_]", r"[^\s!-/:-@\[-`{-~\u3001\u3002\uff0c]")
_LONG_WORDS = [re.compile(f"(?<!{kind}){kind}{{{_LONGEST_WORD},}}") for kind in _WORD_KINDS]
"""llama.cpp splits text with C++'s recursive regular expressions, and a longer match overflows the
stack."""


class LlamaCppTokenizer:
    def __init__(self, file: Gguf) -> None:
        self._model = LlamaModel(file, vocab_only=True)
        self._vocabulary = vocabulary = self._model.vocabulary
        self.size = self._model.vocabulary_size
        self.adds_bos: bool = llama_cpp.llama_vocab_get_add_bos(vocabulary)
        self.roles = self._roles(file)
        special = self._special_tokens(file)
        self.controls = {t: self.token_bytes(t).decode(errors="replace") for t in special}
        self.end_tokens = self._end_tokens()
        # llama.cpp reads some, such as gpt-oss's <|start|>, even in plain text.
        exposed = [re.escape(self.controls[token]) for token in special if not special[token]]
        self._exposed = re.compile("|".join(exposed) or "(?!)")
        self._splits = llama_cpp.llama_vocab_type(vocabulary) == llama_cpp.LLAMA_VOCAB_TYPE_BPE
        self._adds_space = self._spell(self._tokenize("a", controls=False)).startswith(b" ")

    def encode(self, text: str, *, controls: bool, framed: bool = False) -> list[int]:
        cuts = sorted({*self._cuts(text, controls=controls)})
        if not cuts:
            return self._tokenize(text, controls=controls, framed=framed)
        frame = self._tokenize("", controls=False, framed=framed)
        opening = int(self.adds_bos)
        tokens = frame[:opening]
        for start, end in pairwise([0, *cuts, len(text)]):
            tokens += self._tokenize(text[start:end], controls=controls)
        return tokens + frame[opening:]

    def decode(self, tokens: Sequence[int]) -> str:
        # `llama_detokenize` would drop spaces before punctuation.
        text = self._spell(tokens).decode(errors="replace")
        return text.removeprefix(" ") if self._adds_space else text

    def token_bytes(self, token: int) -> bytes:
        if not 0 <= token < self.size:
            return b""
        size = 64
        while True:
            buffer = ctypes.create_string_buffer(size)
            written = llama_cpp.llama_token_to_piece(self._vocabulary, token, buffer, size, 0, True)
            if written >= 0:
                return buffer.raw[:written]
            size = -written

    def _spell(self, tokens: Sequence[int]) -> bytes:
        return b"".join(map(self.token_bytes, tokens))

    def _tokenize(self, text: str, *, controls: bool, framed: bool = False) -> list[int]:
        data = text.encode(errors="replace")
        size = len(data) + 8
        while True:
            tokens = (llama_cpp.llama_token * size)()
            count = llama_cpp.llama_tokenize(
                self._vocabulary, data, len(data), tokens, size, framed, controls
            )
            if count >= 0:
                return list(tokens[:count])
            size = -count

    def _cuts(self, text: str, *, controls: bool) -> Iterator[int]:
        if not controls:
            yield from (found.start() + 1 for found in self._exposed.finditer(text))
        if self._splits and len(text) > _LONGEST_WORD:
            for pattern in _LONG_WORDS:
                for word in pattern.finditer(text):
                    # Its last characters may be the first of a control token.
                    end = word.end() - _LONGEST_CONTROL
                    yield from range(word.start() + _LONGEST_WORD, end, _LONGEST_WORD)

    def _roles(self, file: Gguf) -> dict[str, int]:
        roles = {
            "bos": llama_cpp.llama_vocab_bos(self._vocabulary),
            "eos": llama_cpp.llama_vocab_eos(self._vocabulary),
            "pad": llama_cpp.llama_vocab_pad(self._vocabulary),
            "sep": llama_cpp.llama_vocab_sep(self._vocabulary),
            "unk": file.metadata.get("tokenizer.ggml.unknown_token_id", -1),
        }
        return {role: token for role, token in roles.items() if 0 <= token < self.size}

    def _special_tokens(self, file: Gguf) -> dict[int, bool]:
        """Those that the file or llama.cpp takes for control tokens, and whether llama.cpp does."""
        kinds = file.metadata.get("tokenizer.ggml.token_type") or [0] * self.size
        return {
            token: guarded
            for token in range(self.size)
            if (guarded := bool(llama_cpp.llama_vocab_get_attr(self._vocabulary, token) & _CONTROL))
            or kinds[token] == llama_cpp.LLAMA_TOKEN_TYPE_CONTROL
        }

    def _end_tokens(self) -> frozenset[int]:
        """A file names only one, so llama.cpp knows the ends of turns by their spelling."""
        vocabulary = self._vocabulary
        ends = {token for token in self.controls if llama_cpp.llama_vocab_is_eog(vocabulary, token)}
        ends -= {
            self.roles.get("unk"),
            llama_cpp.llama_vocab_fim_pad(vocabulary),
            llama_cpp.llama_vocab_fim_rep(vocabulary),
            llama_cpp.llama_vocab_fim_sep(vocabulary),
        }
        return frozenset(ends | {token for role, token in self.roles.items() if role == "eos"})

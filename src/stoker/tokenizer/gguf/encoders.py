"""The vocabularies of BERT and its kin in a GGUF file: WordPiece, and XLM-RoBERTa's Unigram."""

from collections.abc import Sequence

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.formats.gguf import Gguf
from stoker.tokenizer.gguf.special_tokens import SpecialTokens
from stoker.tokenizer.gguf.vocabulary import TokenType, Vocabulary

_SPACE = "\u2581"
_USUAL_ROLES = {
    "bert": {"bos": b"[CLS]", "sep": b"[SEP]", "unk": b"[UNK]"},
    "t5": {"bos": b"<s>", "eos": b"</s>", "unk": b"<unk>"},
}
ENCODER_KINDS = frozenset(_USUAL_ROLES)
"""By `tokenizer.ggml.model`."""


class EncoderTokenizer:
    def __init__(self, file: Gguf, vocabulary: Vocabulary) -> None:
        """Raises `UnsupportedModelError` for a vocabulary that only llama.cpp reads."""
        self._tokens, self._special = vocabulary.tokens, SpecialTokens(vocabulary)
        self.size, self.controls = len(vocabulary.tokens), self._special.controls
        self.end_tokens: frozenset[int] = frozenset()
        self.roles = {**_by_spelling(vocabulary), **vocabulary.roles}
        is_bert = vocabulary.model == "bert"
        self.adds_bos = is_bert or bool(vocabulary.adds_bos)
        self._opening = [self._role(vocabulary, "bos")] if self.adds_bos else []
        closes = is_bert or vocabulary.adds_eos is not False
        self._closing = [self._role(vocabulary, "sep" if is_bert else "eos")] if closes else []
        build = _word_piece if is_bert else _unigram
        self._pieces = build(file, vocabulary, self._role(vocabulary, "unk"))

    def encode(self, text: str, *, controls: bool, framed: bool = False) -> list[int]:
        text = text.encode(errors="replace").decode()  # The library takes no lone surrogates.
        tokens: list[int] = []
        for part in self._special.split(text, controls=controls):
            # Unlike `encode`, this lets go of the GIL.
            tokens += (
                [part] if isinstance(part, int) else self._pieces.encode_batch_fast([part])[0].ids
            )
        return self._opening + tokens + self._closing if framed else tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return b"".join(map(self.token_bytes, tokens)).decode(errors="replace").removeprefix(" ")

    def token_bytes(self, token: int) -> bytes:
        return self._tokens[token].replace(_SPACE.encode(), b" ") if 0 <= token < self.size else b""

    def _role(self, vocabulary: Vocabulary, role: str) -> int:
        if role not in self.roles:
            raise UnsupportedModelError(f"{vocabulary.path} names no token as {role.upper()}.")
        return self.roles[role]


def _by_spelling(vocabulary: Vocabulary) -> dict[str, int]:
    """Converters differ in which of them they name, and under which keys."""
    tokens, usual = vocabulary.tokens, _USUAL_ROLES[vocabulary.model]
    return {role: tokens.index(each) for role, each in usual.items() if each in tokens}


def _word_piece(file: Gguf, vocabulary: Vocabulary, unknown: int) -> Tokenizer:
    """The file marks the pieces that begin a word, and the library those that do not."""
    spellings = [each.decode(errors="replace") for each in vocabulary.tokens]
    pieces = [each[1:] if each.startswith(_SPACE) else f"##{each}" for each in spellings]
    ids = {piece: token for token, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token=pieces[unknown]))
    lower_case = bool(file.metadata.get("tokenizer.ggml.normalizer.lowercase", True))
    no_accents = bool(file.metadata.get("tokenizer.ggml.normalizer.strip_accents", lower_case))
    tokenizer.normalizer = normalizers.BertNormalizer(
        lowercase=lower_case, strip_accents=no_accents
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def _unigram(file: Gguf, vocabulary: Vocabulary, unknown: int) -> Tokenizer:
    if not vocabulary.scores:
        raise UnsupportedModelError(f"{vocabulary.path} lacks tokenizer.ggml.scores.")
    # No text keeps a plain space, so none can spell a token that is not text.
    pieces = [
        (spelling.decode(errors="replace"), score) if kind == TokenType.NORMAL else (" ", 0.0)
        for spelling, score, kind in zip(
            vocabulary.tokens, vocabulary.scores, vocabulary.types, strict=True
        )
    ]
    tokenizer = Tokenizer(models.Unigram(pieces, unknown, byte_fallback=False))
    steps: list[normalizers.Normalizer] = [_character_map(file)]
    if file.metadata.get("tokenizer.ggml.remove_extra_whitespaces"):
        steps += [normalizers.Replace(Regex(" +"), " "), normalizers.Strip()]
    if vocabulary.adds_space:
        steps.append(normalizers.Prepend(" "))
    tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.Replace(" ", _SPACE)])
    return tokenizer


def _character_map(file: Gguf) -> normalizers.Normalizer:
    key = "tokenizer.ggml.precompiled_charsmap"
    if not isinstance(table := file.metadata.get(key), memoryview) or table.itemsize != 1:
        raise UnsupportedModelError(f"{file.parts[0]} lacks {key} as a list of bytes.")
    try:
        return normalizers.Precompiled(table.tobytes())
    except Exception:  # The library raises nothing more specific.
        raise ModelError(
            f"{file.parts[0]} is damaged: {key} cannot be read. Download it again."
        ) from None

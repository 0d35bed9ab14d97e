"""Tokenizers that were saved as a bare vocabulary. The rest is known from their class's name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import NonNegativeInt
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.formats.documents import JsonDocument
from stoker.formats.files import read_json, read_text
from stoker.formats.model_config import ModelConfig
from stoker.formats.tokenizer_config import CONVERT, TokenizerConfig

_QWEN2_WORD = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_END = "<|endoftext|>"


@dataclass(frozen=True, slots=True)
class Recipe:
    build: Callable[[Path, TokenizerConfig], Tokenizer]
    tokens: dict[str, str]
    """The special tokens that it has unless the config names others, by role."""
    frames: tuple[str, str] | None = None
    """For a text and for a pair, with roles in braces. None leaves it to the config."""


class _Vocabulary(JsonDocument):
    ids: dict[str, NonNegativeInt]


def _gpt2(folder: Path, config: TokenizerConfig) -> Tokenizer:
    path = folder / "vocab.json"
    vocabulary = _Vocabulary.parse({"ids": read_json(path)}, path).ids
    tokenizer = Tokenizer(models.BPE(vocabulary, _merges(folder / "merges.txt")))
    spaced = bool(config.add_prefix_space)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=spaced)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _merges(path: Path) -> list[tuple[str, str]]:
    merges = []
    for number, line in enumerate(_lines(path), 1):
        if line and not line.startswith("#version"):
            first, space, second = line.partition(" ")
            if not space:
                raise ModelError(f"{path}: line {number} should be two tokens and a space between.")
            merges.append((first, second))
    return merges


def _neox(folder: Path, config: TokenizerConfig) -> Tokenizer:
    tokenizer = _gpt2(folder, config)
    tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def _qwen2(folder: Path, config: TokenizerConfig) -> Tokenizer:
    tokenizer = _neox(folder, config)
    words = pre_tokenizers.Split(Regex(_QWEN2_WORD), "isolated")
    spaced = bool(config.add_prefix_space)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [words, pre_tokenizers.ByteLevel(add_prefix_space=spaced, use_regex=False)]
    )
    return tokenizer


def _bert(folder: Path, config: TokenizerConfig) -> Tokenizer:
    vocabulary = {line.rstrip(): index for index, line in enumerate(_lines(folder / "vocab.txt"))}
    unknown = config.named_tokens["unk_token"].content
    if unknown not in vocabulary:
        raise ModelError(f"{folder / 'vocab.txt'} lacks {unknown}, the token for unknown words.")
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token=unknown))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def _lines(path: Path) -> list[str]:
    """`splitlines` would also cut at characters that are tokens."""
    return read_text(path).replace("\r\n", "\n").removesuffix("\n").split("\n")


_BERT_TOKENS = {role: f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_ROBERTA_TOKENS = {"bos": "<s>", "eos": "</s>", "cls": "<s>", "sep": "</s>"} | {
    role: f"<{role}>" for role in ("unk", "pad", "mask")
}
_BERT_FRAMES = ("{cls} $A {sep}", "{cls} $A {sep} $B:1 {sep}:1")
_ROBERTA_FRAMES = ("{cls} $A {sep}", "{cls} $A {sep} {sep} $B {sep}")
_RECIPES = {
    "GPT2": Recipe(_gpt2, {"bos": _END, "eos": _END, "unk": _END}),
    "GPTNeoX": Recipe(_neox, {"bos": _END, "eos": _END, "unk": _END, "pad": "<|padding|>"}),
    "Qwen2": Recipe(_qwen2, {"eos": _END, "unk": _END, "pad": _END}),
    "Roberta": Recipe(_gpt2, _ROBERTA_TOKENS, _ROBERTA_FRAMES),
    "Bert": Recipe(_bert, _BERT_TOKENS, _BERT_FRAMES),
    "MPNet": Recipe(_bert, _ROBERTA_TOKENS | {"unk": "[UNK]"}, _ROBERTA_FRAMES),
}
_KIN = {
    "GPT2": (
        "CodeGen",
        "gpt2",
        "gpt_neo",
        "gptj",
        "opt",
        "phi",
        "starcoder2",
        "Whisper",
        "whisper",
    ),
    "GPTNeoX": ("gpt_neox",),
    "Qwen2": ("qwen2", "qwen2_moe", "qwen3", "qwen3_moe"),
    "Roberta": ("roberta",),
    "Bert": ("DistilBert", "bert", "distilbert"),
    "MPNet": ("mpnet",),
}
"""Other classes that are the same, and the values of `model_type` that imply each."""


def find_recipe(folder: Path, config: TokenizerConfig) -> Recipe:
    model = ModelConfig.read(folder / "config.json", optional=True)
    named = config.tokenizer_class or model.tokenizer_class or model.model_type
    name = named.removesuffix("Fast").removesuffix("Tokenizer")
    for kind, recipe in _RECIPES.items():
        if name == kind or name in _KIN[kind]:
            return recipe
    raise UnsupportedModelError(
        f"{folder} has no tokenizer.json, and Stoker does not know how the tokenizer of "
        f"{named!r} splits text. {CONVERT}"
    )

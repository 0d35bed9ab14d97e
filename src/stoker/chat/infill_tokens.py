"""A model's fill-in-the-middle tokens: those that its file names, or else by their spelling."""

from dataclasses import dataclass

from stoker.core.models import ModelCard
from stoker.core.tokenizer import Tokenizer

_PARTS = ("prefix", "suffix", "middle")
_FAMILIES = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen, CodeGemma, Granite 4
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder, Granite 3
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),  # SantaCoder
    tuple(f"<\uff5cfim\u2581{part}\uff5c>" for part in ("begin", "hole", "end")),  # DeepSeek
    ("\u2581<PRE>", "\u2581<SUF>", "\u2581<MID>"),  # CodeLlama
    ("<PRE>", "<SUF>", "<MID>"),
    ("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),  # GLM
    ("<|prefix|>", "<|suffix|>", "<|middle|>"),  # Falcon-H1
    ("[PREFIX]", "[SUFFIX]", "[MIDDLE]"),  # Codestral
)
_SUFFIX_FIRST = b"[SUFFIX]"
_REPOSITORY = ("<|repo_name|>", "<|fim_repo|>", "<repo_name>", "<reponame>", "<fim-repo>", "<REPO>")
_FILE = ("<|file_sep|>", "<file_sep>", "<|file_separator|>")
_ENDS = (
    *("<|fim_pad|>", "<fim_pad>", "<fim-pad>", "<filename>"),
    *("\u2581<EOT>", "<EOT>", "<|EOT|>", "<|endoftext|>", "<|end_of_text|>"),
)
"""A model tuned for chat names the end of its turn, but ends a middle as its base did."""


@dataclass(frozen=True, slots=True)
class InfillTokens:
    prefix: int
    suffix: int
    middle: int
    suffix_first: bool
    """Such a model goes straight on from the prefix, with no token for the middle."""
    repository: int | None
    file: int | None
    ends: frozenset[int]
    """All of these, and any others after which nothing belongs to the middle."""


def find_infill_tokens(card: ModelCard, tokenizer: Tokenizer) -> InfillTokens | None:
    controls = {spelling: token for token, spelling in tokenizer.controls.items()}

    def spelled(*spellings: str) -> list[int]:
        found = (controls.get(each, _added_token(each, tokenizer)) for each in spellings)
        return [token for token in found if token is not None]

    named = card.infill_tokens
    candidates = [[named[part] for part in _PARTS if part in named]]
    candidates += (spelled(*family) for family in _FAMILIES)
    if not (parts := next((each for each in candidates if len(each) == len(_PARTS)), None)):
        return None
    prefix, suffix, middle = parts
    repositories, files = spelled(*_REPOSITORY), spelled(*_FILE)
    return InfillTokens(
        prefix,
        suffix,
        middle,
        suffix_first=tokenizer.token_bytes(suffix) == _SUFFIX_FIRST,
        repository=named.get("repository", next(iter(repositories), None)),
        file=named.get("file", next(iter(files), None)),
        ends=frozenset([*parts, *repositories, *files, *spelled(*_ENDS), *named.values()]),
    )


def _added_token(spelling: str, tokenizer: Tokenizer) -> int | None:
    """Qwen and DeepSeek do not mark theirs as control tokens."""
    tokens = tokenizer.encode(spelling, controls=True)
    return tokens[-1] if tokens and tokenizer.token_bytes(tokens[-1]) == spelling.encode() else None

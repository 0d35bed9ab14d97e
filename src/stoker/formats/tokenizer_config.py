"""tokenizer_config.json, and the older files that it has taken over from."""

# ruff: noqa: RUF012  (Pydantic copies mutable defaults.)

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, model_validator

from stoker.core.errors import ModelError
from stoker.formats.documents import JsonDocument
from stoker.formats.files import read_json, require_file

VOCABULARIES = (("tokenizer.json",), ("vocab.json", "merges.txt"), ("vocab.txt",))
"""The sets of files from which a tokenizer is read, in order of preference."""
CONVERT = (
    "transformers can write one: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)."
)
_OTHER_VOCABULARIES = ("*.model", "*.tiktoken", "tekken.json")
_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_UNIMPLEMENTED = ("auto_map", "split_special_tokens", "fix_mistral_regex")


def _encodable(text: str) -> str:
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise ValueError("should not hold half of a surrogate pair")
    return text


class Token(JsonDocument):
    """A file gives either this or the bare spelling."""

    content: Annotated[str, AfterValidator(_encodable)]
    special: bool = False
    normalized: bool | None = None
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_spelling(cls, data: Any) -> Any:
        return {"content": data} if isinstance(data, str) else data


class _Template(JsonDocument):
    name: str
    template: str


def _as_templates(value: object) -> object:
    if isinstance(value, str):
        value = {"default": value}
    if isinstance(value, dict):
        return [{"name": name, "template": source} for name, source in value.items()]
    return value


def _as_tokens(value: object) -> object:
    return list(value.values()) if isinstance(value, dict) else value


def _names_a_token(key: str, value: object) -> bool:
    if key in _ROLES:
        return value is not None
    spelled = isinstance(value, str) or (isinstance(value, dict) and "content" in value)
    return spelled and key.endswith("_token") and not key.startswith("add_")


class _AddedTokens(JsonDocument):
    ids: dict[Annotated[str, AfterValidator(_encodable)], NonNegativeInt]


class TokenizerConfig(JsonDocument):
    tokenizer_class: str = ""
    added_tokens_decoder: dict[NonNegativeInt, Token] | None = None
    named_tokens: dict[str, Token] = Field({}, alias="special tokens")
    """Under the keys that name them, such as `bos_token`. Templates use the same names."""
    additional_special_tokens: list[Token] = []
    extra_special_tokens: Annotated[list[Token], BeforeValidator(_as_tokens)] = []
    chat_template: Annotated[list[_Template], BeforeValidator(_as_templates)] = []

    add_bos_token: bool = False
    add_eos_token: bool = False
    add_prefix_space: bool | None = None
    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    tokenize_chinese_chars: bool | None = None

    auto_map: Any = None
    split_special_tokens: bool = False
    fix_mistral_regex: bool = False

    @classmethod
    def of_folder(cls, folder: Path) -> Self:
        """As in transformers, the older files count only where `added_tokens_decoder` is absent."""
        config = cls.read(folder / "tokenizer_config.json", optional=True)
        if config.added_tokens_decoder is not None:
            return config
        older = cls.read(folder / "special_tokens_map.json", optional=True)
        config.named_tokens |= older.named_tokens
        config.additional_special_tokens += older.additional_special_tokens
        config.extra_special_tokens += older.extra_special_tokens
        path = folder / "added_tokens.json"
        added = _AddedTokens.parse({"ids": read_json(path, optional=True)}, path)
        config.added_tokens_decoder = {
            index: Token(content=spelling) for spelling, index in added.ids.items()
        }
        return config

    @property
    def special_tokens(self) -> list[Token]:
        """In the order in which transformers gives ids to those that have none."""
        named = dict.fromkeys(_ROLES) | self.named_tokens
        unnamed = self.extra_special_tokens or self.additional_special_tokens
        return [token for token in (*named.values(), *unnamed) if token and token.content]

    @property
    def is_generic(self) -> bool:
        """Such a class takes tokenizer.json as it is. A model's own class adjusts it."""
        return self.tokenizer_class in ("PreTrainedTokenizerFast", "TokenizersBackend")

    def unimplemented(self) -> Iterator[str]:
        """The keys that ask for something that Stoker does not do."""
        return (key for key in _UNIMPLEMENTED if getattr(self, key))

    @model_validator(mode="before")
    @classmethod
    def _gather_named_tokens(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        named = {key: value for key, value in data.items() if _names_a_token(key, value)}
        if isinstance(extra := data.get("extra_special_tokens"), dict):
            named |= extra
        return data | {"special tokens": named}


def has_vocabulary(folder: Path) -> bool:
    """Of any kind, read or not."""
    patterns = (*(names[0] for names in VOCABULARIES), *_OTHER_VOCABULARIES)
    return any(any(folder.glob(pattern)) for pattern in patterns)


def vocabulary_files(folder: Path) -> list[Path]:
    """One of `VOCABULARIES`."""
    for names in VOCABULARIES:
        if (folder / names[0]).exists():
            return [require_file(folder / name) for name in names]
    for pattern in _OTHER_VOCABULARIES:
        for other in folder.glob(pattern):
            raise ModelError(
                f"{folder} has no tokenizer.json, and Stoker does not read {other.name}. {CONVERT}"
            )
    return [require_file(folder / "tokenizer.json")]

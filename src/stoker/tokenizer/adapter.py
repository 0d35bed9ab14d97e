"""What the files beside a LoRA adapter change in its base's tokenizer and card."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

import xxhash

from stoker.core.errors import ModelError
from stoker.core.models import ModelCard
from stoker.core.tokenizer import Tokenizer
from stoker.formats.lora import unsupported
from stoker.formats.tokenizer_config import TokenizerConfig, has_vocabulary
from stoker.formats.weight_files import some
from stoker.tokenizer.assembly import assemble
from stoker.tokenizer.folder import read_card
from stoker.tokenizer.huggingface import HuggingFaceTokenizer

log = logging.getLogger(__name__)

_in_use: WeakValueDictionary[tuple[Tokenizer, str], Tokenizer] = WeakValueDictionary()
"""By base and content. Trainers save one with every adapter, and it can outweigh the adapter."""


def adapt(path: Path, base: Tokenizer, card: ModelCard) -> tuple[Tokenizer, ModelCard]:
    """`card` is the base's. A GGUF adapter has no such files."""
    if not path.is_dir():
        return base, card
    tokenizer, settings = (_own_tokenizer if has_vocabulary(path) else _bases_tokenizer)(path, base)
    own = read_card(path, tokenizer, settings, _id_of_end(tokenizer, settings))
    if own.end_tokens and not card.end_tokens:  # Grammars are compiled with the base's.
        raise ModelError(
            f"{path} names an end token, and its base has none. Set eos_token_id in the base's "
            "generation_config.json."
        )
    return tokenizer, replace(
        own if (path / "generation_config.json").exists() else card,
        context=card.context,
        end_tokens=card.end_tokens | own.end_tokens,
        templates=own.templates or card.templates,
        special_tokens={**card.special_tokens, **own.special_tokens},
        infill_tokens=card.infill_tokens,
    )


def _own_tokenizer(folder: Path, base: Tokenizer) -> tuple[Tokenizer, TokenizerConfig]:
    assembled, settings = assemble(folder)
    key = base, xxhash.xxh3_128_hexdigest(assembled.to_str().encode())
    if known := _in_use.get(key):
        return known, settings
    own = _in_use[key] = _checked(folder, HuggingFaceTokenizer(assembled), base)
    return own, settings


def _bases_tokenizer(folder: Path, base: Tokenizer) -> tuple[Tokenizer, TokenizerConfig]:
    settings = TokenizerConfig.of_folder(folder)
    added = (settings.added_tokens_decoder or {}).items()
    _require_same_ids(folder, {token: each.content.encode() for token, each in added}, base)
    return base, settings


def _checked(folder: Path, own: HuggingFaceTokenizer, base: Tokenizer) -> Tokenizer:
    """The base's tokenizer marks the control tokens in a reply, so the parser must expect them."""
    _require_same_ids(folder, {token: own.token_bytes(token) for token in range(own.size)}, base)
    if more := some(text for token, text in own.controls.items() if token not in base.controls):
        log.warning("%s makes %s special, but in a reply it is text, as in the base.", folder, more)
    own.controls = {**base.controls, **own.controls}
    return own


def _require_same_ids(folder: Path, spellings: Mapping[int, bytes], base: Tokenizer) -> None:
    """The base has the embeddings, and its tokenizer turns a reply into text."""
    for token, spelling in spellings.items():
        theirs = base.token_bytes(token) if token < base.size else b""
        if spelling and _as_text(spelling) != _as_text(theirs):
            has = f"has {_as_text(theirs)!r}" if theirs else "has no token"
            raise unsupported(
                f"The tokenizer in {folder} has {_as_text(spelling)!r} at the id {token}, where "
                f"its base's {has}."
            )


def _as_text(spelling: bytes) -> str:
    """A GGUF file spells the spaces of added tokens as spaces."""
    return spelling.decode(errors="backslashreplace").replace("▁", " ")


def _id_of_end(tokenizer: Tokenizer, settings: TokenizerConfig) -> int | None:
    if not (end := settings.named_tokens.get("eos_token")):
        return None
    spelling = end.content.encode()
    return next((at for at in range(tokenizer.size) if tokenizer.token_bytes(at) == spelling), None)

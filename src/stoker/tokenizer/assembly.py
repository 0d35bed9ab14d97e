"""A folder's tokenizer, put together from its files as transformers does it."""

import logging
from pathlib import Path

import tokenizers
from tokenizers import AddedToken, Tokenizer, processors
from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import ByteLevel

from stoker.core.errors import ModelError
from stoker.formats.files import read_json, read_text
from stoker.formats.model_config import ModelConfig
from stoker.formats.tokenizer_config import Token, TokenizerConfig, vocabulary_files
from stoker.formats.weight_files import some
from stoker.tokenizer.vocabularies import find_recipe

log = logging.getLogger(__name__)


def assemble(folder: Path) -> tuple[Tokenizer, TokenizerConfig]:
    """The config comes back with the special tokens that its class implies filled in."""
    path, *_ = vocabulary_files(folder)
    config = TokenizerConfig.of_folder(folder)
    try:
        tokenizer = (_from_json if path.name == "tokenizer.json" else _from_recipe)(path, config)
    except (ModelError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in the library's Rust is no `Exception`.
        if path.suffix == ".json":
            read_json(path)  # It explains a file that is cut short.
        raise ModelError(
            f"tokenizers {tokenizers.__version__} cannot read {path}: {error}. Take the "
            "tokenizer's files from the original model."
        ) from None
    if not config.is_generic:
        _adjust(tokenizer, config)
    # Some files carry these over from training, and would cut prompts in silence.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    _mention_differences(folder, tokenizer, config)
    return tokenizer, config


def _from_json(path: Path, config: TokenizerConfig) -> Tokenizer:
    tokenizer = Tokenizer.from_str(read_text(path))
    model = ModelConfig.read(path.with_name("config.json"), optional=True).text
    _add_tokens(tokenizer, config, model.vocab_size)
    return tokenizer


def _from_recipe(path: Path, config: TokenizerConfig) -> Tokenizer:
    recipe = find_recipe(path.parent, config)
    implied = {f"{role}_token": Token(content=text) for role, text in recipe.tokens.items()}
    config.named_tokens = implied | config.named_tokens
    tokenizer = recipe.build(path.parent, config)
    _add_tokens(tokenizer, config)
    roles = {
        name.removesuffix("_token"): each.content for name, each in config.named_tokens.items()
    }
    start = "{bos} " if config.add_bos_token and "bos" in roles else ""
    end = " {eos}" if config.add_eos_token and "eos" in roles else ""
    single, pair = recipe.frames or (f"{start}$A{end}", f"{start}$A{end} {start}$B{end}")
    used = {text for role, text in roles.items() if f"{{{role}}}" in pair}
    tokenizer.post_processor = processors.TemplateProcessing(
        single=single.format_map(roles),
        pair=pair.format_map(roles),
        special_tokens=[(text, tokenizer.token_to_id(text)) for text in used],
    )
    return tokenizer


def _add_tokens(tokenizer: Tokenizer, config: TokenizerConfig, size: int | None = None) -> None:
    """Those that the config lists. Each keeps the id that it has, or else takes the next one."""
    held = {token.content: token for token in tokenizer.get_added_tokens_decoder().values()}
    listed = [token for _, token in sorted((config.added_tokens_decoder or {}).items())]
    special = {token.content for token in config.special_tokens}
    special |= {token.content for token in listed if token.special}
    tokens: dict[str, AddedToken] = {}
    for token in (*listed, *config.special_tokens):
        # A padding token is sometimes a plain character, which must stay text in a reply.
        control = token.content in special and len(token.content) > 1
        old = held.get(token.content)
        if token.content not in tokens and (old is None or (control and not old.special)):
            tokens[token.content] = _as_added(old or token, control=control)
    new = [spelling for spelling in tokens if tokenizer.token_to_id(spelling) is None]
    if spare := new[max(size - tokenizer.get_vocab_size(), 0) :] if size else []:
        log.warning("The model has no ids for these tokens, so they are text: %s.", some(spare))
    tokenizer.add_tokens([token for spelling, token in tokens.items() if spelling not in spare])


def _as_added(token: Token | AddedToken, *, control: bool) -> AddedToken:
    return AddedToken(
        token.content,
        single_word=token.single_word,
        lstrip=token.lstrip,
        rstrip=token.rstrip,
        normalized=not control if token.normalized is None else token.normalized,
        special=control,
    )


def _adjust(tokenizer: Tokenizer, config: TokenizerConfig) -> None:
    """These settings override what tokenizer.json says."""
    normaliser = tokenizer.normalizer
    for part, kind, name, value in (
        (normaliser, BertNormalizer, "lowercase", config.do_lower_case),
        (normaliser, BertNormalizer, "strip_accents", config.strip_accents),
        (normaliser, BertNormalizer, "handle_chinese_chars", config.tokenize_chinese_chars),
        (tokenizer.pre_tokenizer, ByteLevel, "add_prefix_space", config.add_prefix_space),
    ):
        if isinstance(part, kind) and value is not None:
            setattr(part, name, value)


def _mention_differences(folder: Path, tokenizer: Tokenizer, config: TokenizerConfig) -> None:
    if keys := ", ".join(config.unimplemented()):
        log.warning("%s sets %s, which is not applied.", folder / "tokenizer_config.json", keys)
    moved = [
        f"{token.content!r} is {actual}, not {index}"
        for index, token in (config.added_tokens_decoder or {}).items()
        if (actual := tokenizer.token_to_id(token.content)) != index
    ]
    if moved:
        log.warning("The tokenizer's files in %s disagree on ids: %s.", folder, some(moved))

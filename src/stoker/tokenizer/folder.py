"""What a folder in the Hugging Face layout says about its model."""

import logging
import os
from pathlib import Path

from stoker.core.models import ModelCard
from stoker.core.tokenizer import Tokenizer
from stoker.formats.encoder_card import folder_of
from stoker.formats.files import read_text
from stoker.formats.generation_config import GenerationConfig
from stoker.formats.model_config import ModelConfig
from stoker.formats.tokenizer_config import TokenizerConfig
from stoker.tokenizer.assembly import assemble
from stoker.tokenizer.huggingface import HuggingFaceTokenizer

log = logging.getLogger(__name__)


def load_folder(path: Path) -> tuple[Tokenizer, ModelCard]:
    """Takes the folder, or an ONNX file in it."""
    folder = folder_of(path)
    assembled, settings = assemble(folder)
    tokenizer = HuggingFaceTokenizer(assembled)
    end = settings.named_tokens.get("eos_token")
    end_id = assembled.token_to_id(end.content) if end else None
    return tokenizer, read_card(folder, tokenizer, settings, end_id)


def read_card(
    folder: Path, tokenizer: Tokenizer, settings: TokenizerConfig, end: int | None
) -> ModelCard:
    """`end` is the id of the tokenizer's own end token."""
    config = ModelConfig.read(folder / "config.json", optional=True).text
    generation = GenerationConfig.read(folder / "generation_config.json", optional=True)
    if keys := ", ".join(generation.unimplemented()):
        log.warning("%s sets %s, which is not applied.", folder / "generation_config.json", keys)
    special_tokens = {name: token.content for name, token in settings.named_tokens.items()}
    ends = {*config.eos_token_id, *generation.eos_token_id}
    if end is not None:
        ends.add(end)
    vocabulary = min(config.vocab_size or tokenizer.size, tokenizer.size)
    if absent := {token for token in ends if not 0 <= token < vocabulary}:
        log.warning("%s names end tokens that its model does not have: %s.", folder, sorted(absent))
    return ModelCard(
        context=config.context,
        end_tokens=frozenset(ends - absent),
        templates=_templates(folder, settings),
        special_tokens=special_tokens,
        sampling=generation.sampling(vocabulary),
        max_tokens=generation.max_new_tokens,
        stop=tuple(filter(None, generation.stop_strings)),
    )


def _templates(folder: Path, settings: TokenizerConfig) -> dict[str, str]:
    inline = settings.chat_template or (
        TokenizerConfig.read(folder / "chat_template.json", optional=True).chat_template
    )
    files = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    files["default"] = folder / "chat_template.jinja"
    templates = {each.name: each.template for each in inline if each.template}
    for name, path in files.items():
        if not os.path.lexists(path):
            continue
        if (source := read_text(path)).strip():
            templates[name] = source
        else:
            log.warning("%s is empty, and is not used.", path)
    return templates

"""A Jinja template for a model from Ollama, which has a Go template or a renderer in its place."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from stoker.chat.families import family
from stoker.chat.families.family import Family
from stoker.chat.families.wordings import families_worded_as
from stoker.core.models import ModelCard, Modelfile
from stoker.core.tokenizer import Tokenizer

__all__ = ["with_family_template"]

log = logging.getLogger(__name__)

_RENDERERS = {
    "gemma4-large": family.GEMMA4_LARGE,
    "gemma4-small": family.GEMMA4_SMALL,
    "lfm2": family.LFM2,
    "lfm2-thinking": family.LFM2_5,
    "qwen3-coder": family.QWEN3_CODER,
    "qwen3-vl-instruct": family.QWEN2_5,
    "qwen3-vl-thinking": family.QWEN3_THINKING,
    "qwen3.5": family.QWEN3_5,
}
_GEMMA4_BY_CONTEXT = {131_072: family.GEMMA4_SMALL, 262_144: family.GEMMA4_LARGE}
"""The renderer `gemma4` stands for both. Ollama goes by the model's name or its size."""


def with_family_template(card: ModelCard, modelfile: Modelfile, tokenizer: Tokenizer) -> ModelCard:
    """The card as it was if it has a template, or if its family cannot be told for sure."""
    found = next((each for each in _candidates(card, modelfile) if each.suits(tokenizer)), None)
    if card.templates and not (found or modelfile.renderer):
        log.info(
            "%s: its Go template is not one that Stoker knows, so the Jinja template of its GGUF "
            "file is used. If its TEMPLATE was your own, set `template` in stoker.toml.",
            ":".join(modelfile.manifest.parts[-2:]),
        )
    if card.templates or not found:
        return card
    source = found.source()
    if "bos_token" not in source and _adds_bos(card, tokenizer):
        source = "{{ bos_token }}" + source
    return replace(card, templates={"default": source})


def _candidates(card: ModelCard, modelfile: Modelfile) -> Iterator[Family]:
    """Beside a renderer, the Go template is a placeholder."""
    if not modelfile.renderer:
        yield from families_worded_as(modelfile.template)
    elif modelfile.renderer in _RENDERERS:
        yield _RENDERERS[modelfile.renderer]
    elif modelfile.renderer == "gemma4" and card.context in _GEMMA4_BY_CONTEXT:
        yield _GEMMA4_BY_CONTEXT[card.context]


def _adds_bos(card: ModelCard, tokenizer: Tokenizer) -> bool:
    bos = card.special_tokens.get("bos_token")
    frame = tokenizer.decode(tokenizer.encode("", controls=True, framed=True))
    return bos is not None and frame.startswith(bos)

"""The token with which a chat template ends the assistant's turn.

A fine-tune's files often name only its base model's end token, which it no longer writes.
"""

import re
from contextlib import suppress
from dataclasses import replace

from stoker.chat.template import Template, TemplateRefusedError
from stoker.core.models import ModelCard
from stoker.core.requests import Json
from stoker.core.tokenizer import Tokenizer

_THOUGHT, _ANSWER, _NEXT = "probe_thought", "probe_answer", "probe_next"
_EXCHANGE: list[Json] = [
    {"role": "user", "content": "Question"},
    {"role": "assistant", "content": _ANSWER}
    | dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT),
]
_MARKER = re.compile(rb"<[^/\s][^\s]+>")
"""Fine-tunes often add such a token without marking it as special."""


def with_turn_ends(card: ModelCard, tokenizer: Tokenizer) -> ModelCard:
    """Takes the card as the operator has amended it, since that may change the template."""
    used = (card.templates[name] for name in card.templates.keys() & {"default", "tool_use"})
    found = {_turn_end(Template(source), card, tokenizer) for source in used}
    return replace(card, end_tokens=card.end_tokens | {each for each in found if each is not None})


def _turn_end(template: Template, card: ModelCard, tokenizer: Tokenizer) -> int | None:
    def encode(text: str) -> list[int]:
        return tokenizer.encode(text, controls=True)

    before, _, last = _render(template, card, _EXCHANGE).partition(_ANSWER)
    longer = _render(template, card, [*_EXCHANGE, {"role": "user", "content": _NEXT}])
    between = longer.partition(_ANSWER)[2].partition(_NEXT)[0]
    if not card.end_tokens.isdisjoint(encode(between)):
        return None
    # Harmony ends the last turn in a way of its own, and GLM only by opening the next.
    ending = encode(last.strip() or between.strip())
    token = next((each for each in ending if tokenizer.token_bytes(each).strip()), None)
    if token is None or token in encode(before.partition(_THOUGHT)[2]):
        return None  # What also ends the reasoning would cut a reply off before its answer.
    is_marker = token in tokenizer.controls or _MARKER.fullmatch(tokenizer.token_bytes(token))
    return token if is_marker else None


def _render(template: Template, card: ModelCard, messages: list[Json]) -> str:
    variables = {**card.special_tokens, "messages": messages, "add_generation_prompt": False}
    for no_tools in ({"tools": None}, {}):
        with suppress(TemplateRefusedError):
            return template.render(variables | no_tools)
    return ""

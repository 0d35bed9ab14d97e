"""What a GGUF file says about its model."""

import logging
from collections.abc import Mapping
from typing import Any, Protocol

from pydantic import TypeAdapter, ValidationError

from stoker.core.models import ModelCard
from stoker.core.sampling import RepetitionPenalty, Sampling, Share, Temperature, Window
from stoker.formats.generation_config import BANNED
from stoker.formats.gguf import Gguf
from stoker.tokenizer.gguf.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_TEMPLATE = "tokenizer.chat_template"
_TEMPLATE_ROLES = ("bos", "eos", "pad", "sep", "unk")
_SAMPLING_KEYS: dict[str, tuple[str, Any]] = {
    "general.sampling.temp": ("temperature", Temperature),
    "general.sampling.top_p": ("top_p", Share),
    "general.sampling.top_k": ("top_k", int),
    "general.sampling.min_p": ("min_p", Share),
    "general.sampling.penalty_repeat": ("repetition_penalty", RepetitionPenalty),
    "general.sampling.penalty_last_n": ("repeat_last_n", Window),
}
_INFILL_KEYS = {
    **{part: part for part in ("prefix", "suffix", "middle")},  # In earlier files.
    "fim_pre": "prefix",
    "fim_suf": "suffix",
    "fim_mid": "middle",
    "fim_pad": "pad",
    "fim_rep": "repository",
    "fim_sep": "file",
    "eot": "end",  # CodeLlama's is typed as text.
}


class _Tokenizer(Protocol):
    adds_bos: bool
    end_tokens: frozenset[int]

    @property
    def roles(self) -> Mapping[str, int]: ...

    def token_bytes(self, token: int) -> bytes: ...


def read_card(file: Gguf, vocabulary: Vocabulary, tokenizer: _Tokenizer) -> ModelCard:
    spellings = {
        f"{role}_token": tokenizer.token_bytes(token).decode(errors="replace")
        for role, token in tokenizer.roles.items()
        if role in _TEMPLATE_ROLES
    }
    banned = Sampling(logit_bias=dict.fromkeys(vocabulary.suppressed, BANNED))
    return ModelCard(
        context=file.context,
        end_tokens=tokenizer.end_tokens.union(vocabulary.end_tokens),
        templates=_templates(file, spellings.get("bos_token") if tokenizer.adds_bos else None),
        special_tokens=spellings,
        sampling=banned.overridden(_sampling_defaults(file)),
        infill_tokens=_infill_tokens(file, vocabulary),
    )


def _infill_tokens(file: Gguf, vocabulary: Vocabulary) -> dict[str, int]:
    spellings = vocabulary.tokens
    return {
        role: token
        for key, role in _INFILL_KEYS.items()
        if type(token := file.metadata.get(f"tokenizer.ggml.{key}_token_id")) is int
        # The converter gives every Gemma the ids that only CodeGemma has a use for.
        if 0 <= token < len(spellings) and not spellings[token].startswith(b"<unused")
    }


def _templates(file: Gguf, added_bos: str | None) -> dict[str, str]:
    templates = {
        key.removeprefix(_TEMPLATE).removeprefix(".") or "default": source
        for key, source in file.metadata.items()
        if (key == _TEMPLATE or key.startswith(f"{_TEMPLATE}.")) and isinstance(source, str)
    }
    # llama.cpp begins every prompt with the BOS, so some publishers take it out of the template.
    return {
        name: "{{ bos_token }}" + source
        if added_bos and name != "rerank" and "bos_token" not in source and added_bos not in source
        else source
        for name, source in templates.items()
        if source.strip()
    }


def _sampling_defaults(file: Gguf) -> dict[str, float]:
    defaults = {}
    for key, (name, kind) in _SAMPLING_KEYS.items():
        if key not in file.metadata:
            continue
        try:
            # They were written as 32-bit floats, in which 0.7 is 0.699999988.
            defaults[name] = round(TypeAdapter(kind).validate_python(file.metadata[key]), 6)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            log.warning("%s sets %s, which is not applied. %s.", file.parts[0], key, reason)
    if defaults.get("top_k", 1) <= 0:
        del defaults["top_k"]
    return defaults

"""What a folder in the Hugging Face layout says about its model."""

from pathlib import Path
from typing import Any

from stoker.core.encoder_card import folder_of
from stoker.core.errors import ModelError
from stoker.core.files import read_json, require_file
from stoker.core.models import ModelCard
from stoker.core.requests import Json
from stoker.core.sampling import Sampling
from stoker.core.tokenizer import Tokenizer
from stoker.tokenizer.huggingface import HuggingFaceTokenizer

_SAMPLING_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


def load_folder(path: Path) -> tuple[Tokenizer, ModelCard]:
    """Takes the folder, or an ONNX file in it."""
    folder = folder_of(path)
    tokenizer = HuggingFaceTokenizer(folder / "tokenizer.json")
    config = read_json(folder / "config.json", optional=True)
    generation = read_json(folder / "generation_config.json", optional=True)
    settings = read_json(folder / "special_tokens_map.json", optional=True)
    settings |= read_json(folder / "tokenizer_config.json", optional=True)
    special_tokens = _special_tokens(settings)
    end_tokens = {*_ids(config.get("eos_token_id")), *_ids(generation.get("eos_token_id"))}
    end_tokens |= {
        token
        for token, text in tokenizer.controls.items()
        if text == special_tokens.get("eos_token")
    }
    return tokenizer, ModelCard(
        context=config.get("max_position_embeddings") or config.get("n_positions"),
        end_tokens=frozenset(end_tokens),
        templates=_templates(folder, settings),
        special_tokens=special_tokens,
        sampling=_sampling(generation),
        max_tokens=generation.get("max_new_tokens"),
    )


def _ids(value: Any) -> list[int]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _special_tokens(settings: Json) -> dict[str, str]:
    spellings = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token")
    }
    return {name: spelling for name, spelling in spellings.items() if isinstance(spelling, str)}


def _templates(folder: Path, settings: Json) -> dict[str, str]:
    inline = settings.get("chat_template") or read_json(
        folder / "chat_template.json", optional=True
    ).get("chat_template", [])
    templates = (
        {"default": inline}
        if isinstance(inline, str)
        else {t["name"]: t["template"] for t in inline}
    )
    files = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    files["default"] = folder / "chat_template.jinja"
    for name, path in files.items():
        if path.exists():
            try:
                templates[name] = require_file(path).read_text(encoding="utf-8-sig")
            except UnicodeError:
                raise ModelError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return templates


def _sampling(generation: Json) -> Sampling:
    defaults = {
        key: generation[key] for key in _SAMPLING_DEFAULTS if generation.get(key) is not None
    }
    if defaults.get("top_k", 1) <= 0:
        del defaults["top_k"]
    return Sampling(**defaults)

"""A checkpoint is a folder with config.json, weights.safetensors and tokenizer.json."""

import json
from dataclasses import asdict
from pathlib import Path

from safetensors.torch import load_model, save_model
from tokenizers import Tokenizer

from hybrid_model.model import Config, HybridModel

END_OF_TEXT = "<|endoftext|>"
_VERSION = 1


def save_checkpoint(folder: Path, model: HybridModel, tokenizer: Tokenizer) -> None:
    settings = {
        "stoker_plugin": "hybrid",  # The name of the entry point.
        "eos_token_id": tokenizer.token_to_id(END_OF_TEXT),
        "version": _VERSION,
        "model": asdict(model.config),
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(settings, indent=2))
    save_model(model, str(folder / "weights.safetensors"))
    tokenizer.save(str(folder / "tokenizer.json"))


def load_checkpoint(folder: Path) -> HybridModel:
    settings = json.loads((folder / "config.json").read_bytes())
    if settings["version"] != _VERSION:
        raise ValueError(f"This code reads version {_VERSION}, not {settings['version']}.")
    model = HybridModel(Config(**settings["model"]))
    load_model(model, folder / "weights.safetensors")
    return model

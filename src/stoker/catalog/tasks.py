"""What a model in a folder is for, by its config.json."""

from pathlib import Path

from stoker.core.errors import UnsupportedModelError
from stoker.core.models import Task
from stoker.core.requests import Json
from stoker.formats.encoder_card import BERT_TYPES
from stoker.formats.model_config import ModelConfig


def task_of(folder: Path, config: Json) -> Task:
    if "stoker_plugin" in config:
        return "generation"
    model = ModelConfig.parse(config, folder / "config.json")
    name = next(iter(model.architectures), "")
    if name.endswith("ForSequenceClassification"):
        if (labels := len(model.id2label) or model.num_labels) != 1:
            raise UnsupportedModelError(
                f"{folder} holds a classifier with {labels} labels. A reranker has one."
            )
        return "rerank"
    if (folder / "modules.json").exists() or name.endswith("ForMaskedLM"):
        return "embedding"
    if name.endswith(("LMHeadModel", "ForCausalLM")) or "CausalLM" in str(model.auto_map):
        return "generation"
    headless = name.endswith("Model") or model.model_type in BERT_TYPES
    return "embedding" if headless else "generation"


def needs_export(folder: Path, config: Json) -> bool:
    """Whether it runs only from a graph (ONNX or OpenVINO's), and not from bare weights."""
    return task_of(folder, config) != "generation" and config.get("model_type") not in BERT_TYPES

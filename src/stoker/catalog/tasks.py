"""What a model in a folder is for, by its config.json."""

from pathlib import Path

from stoker.core.encoder_card import BERT_TYPES
from stoker.core.errors import UnsupportedModelError
from stoker.core.models import Task
from stoker.core.requests import Json


def task_of(folder: Path, config: Json) -> Task:
    if "stoker_plugin" in config:
        return "generation"
    names = config.get("architectures")
    name = str(names[0]) if isinstance(names, list) and names else ""
    if name.endswith("ForSequenceClassification"):
        labels = len(config.get("id2label") or ()) or config.get("num_labels", 2)
        if labels != 1:
            raise UnsupportedModelError(
                f"{folder} holds a classifier with {labels} labels. A reranker has one."
            )
        return "rerank"
    if (folder / "modules.json").exists() or name.endswith("ForMaskedLM"):
        return "embedding"
    if name.endswith(("LMHeadModel", "ForCausalLM")) or "CausalLM" in str(config.get("auto_map")):
        return "generation"
    headless = name.endswith("Model") or config.get("model_type") in BERT_TYPES
    return "embedding" if headless else "generation"


def needs_export(folder: Path, config: Json) -> bool:
    """Whether it runs only from a graph (ONNX or OpenVINO's), and not from bare weights."""
    return task_of(folder, config) != "generation" and config.get("model_type") not in BERT_TYPES

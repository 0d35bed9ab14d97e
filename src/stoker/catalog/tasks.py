"""What a model in a folder is for, by its config.json."""

from pathlib import Path

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.models import Task
from stoker.core.requests import Json
from stoker.formats import ctranslate2
from stoker.formats.encoder_card import BERT_TYPES, task_by_name
from stoker.formats.model_config import ModelConfig
from stoker.formats.sentence_transformers import is_cross_encoder


def task_of(folder: Path, config: Json) -> Task:
    if "stoker_plugin" in config:
        return "generation"
    if config.get("model_type") == "whisper" or ctranslate2.is_whisper(config):
        return "transcription"
    model = ModelConfig.parse(config, folder / "config.json")
    name = next(iter(model.architectures), "")
    if name.endswith("ForSequenceClassification"):
        if (labels := len(model.id2label) or model.num_labels) != 1:
            raise UnsupportedModelError(
                f"{folder} holds a classifier with {labels} labels. A reranker has one."
            )
        return "rerank"
    if (folder / "modules.json").exists():
        return "rerank" if is_cross_encoder(folder) else "embedding"
    if named := task_by_name(folder, model.model_type):
        return named
    if name.endswith("ForMaskedLM") or config.get("use_bidirectional_attention") is True:
        return "embedding"
    if name.endswith(("LMHeadModel", "ForCausalLM")) or "CausalLM" in str(model.auto_map):
        return "generation"
    headless = name.endswith("Model") or model.model_type in BERT_TYPES
    return "embedding" if headless else "generation"


def needs_export(folder: Path, config: Json) -> bool:
    """Whether it runs only from a graph (ONNX or OpenVINO's), and not from bare weights."""
    if task_of(folder, config) in ("generation", "transcription"):
        return False
    from stoker.models.encoders import describe_encoder

    try:
        describe_encoder(config)
    except ModelError as error:
        return isinstance(error, UnsupportedModelError)
    return False

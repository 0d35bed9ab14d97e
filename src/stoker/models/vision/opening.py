"""From a model on disk to its vision, if it has any."""

from stoker.core.models import ModelSource
from stoker.formats.checkpoint import Checkpoint
from stoker.formats.files import read_json
from stoker.formats.vision_config import read_processor_config
from stoker.models.vision.checkpoint import tower_in
from stoker.models.vision.families import FAMILIES, describe_vision
from stoker.models.vision.gguf import open_mmproj
from stoker.models.vision.tensors import StoredVision


def open_vision(source: ModelSource) -> StoredVision | None:
    """Reads configs and headers, and no weights. Raises for a tower that cannot be used."""
    if source.projector:
        return open_mmproj(source.projector, source.path)
    if source.format != "safetensors" or source.adapter:
        return None
    config = read_json(source.path / "config.json")
    if str(config.get("model_type")) not in FAMILIES:
        return None
    vision = describe_vision(config, read_processor_config(source.path))
    return StoredVision(vision, tower_in(Checkpoint(source.path), vision.tower)) if vision else None

"""Recognising a model on disk."""

from pathlib import Path

from stoker.core.errors import ModelError
from stoker.core.files import require_file, safetensors_files
from stoker.core.models import ModelSource


def inspect(path: Path, *, model_id: str, owner: str) -> ModelSource:
    if not path.is_dir():
        raise ModelError(f"{path} is a file. Name the folder that holds the model's config.json.")
    weights = [require_file(file) for file in safetensors_files(path)]
    require_file(path / "config.json")
    created = int(max(file.stat().st_mtime for file in weights))
    size = sum(file.stat().st_size for file in weights)
    return ModelSource(model_id, path.absolute(), "safetensors", owner, created, size)

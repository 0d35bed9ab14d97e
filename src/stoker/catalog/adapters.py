"""Recognising a LoRA adapter. One that cannot be applied is refused before its base is sought."""

from pathlib import Path

from stoker.core.models import AdapterFacts, Format, ModelSource
from stoker.formats.adapters import read_adapter
from stoker.formats.peft import CONFIG
from stoker.formats.weight_files import adapter_files, has_safetensors

_WHOLE_WEIGHTS = ("pytorch_model*.bin", "openvino_model.*", "*.onnx")


def holds_only_an_adapter(folder: Path) -> bool:
    """Some trainers leave a copy of the base's config.json there too."""
    whole = has_safetensors(folder) or any(any(folder.glob(pattern)) for pattern in _WHOLE_WEIGHTS)
    described = (folder / CONFIG).exists() and not (folder / "config.json").exists()
    return not whole and (described or bool(adapter_files(folder)))


def inspect_adapter(path: Path, *, model_id: str, owner: str) -> ModelSource:
    lora = read_adapter(path)
    kind: Format = "safetensors" if path.is_dir() else "gguf"
    status, facts = lora.file.stat(), AdapterFacts(lora.base, lora.memory)
    created = int(status.st_mtime)
    return ModelSource(model_id, path, kind, owner, created, status.st_size, adapter=facts)

"""Recognising a GGUF model, whatever its file is called."""

from pathlib import Path

from stoker.catalog.adapters import inspect_adapter
from stoker.core.errors import ModelError
from stoker.core.models import ModelSource, Task
from stoker.formats.gguf import Gguf, read_gguf
from stoker.formats.gguf_lora import is_adapter
from stoker.formats.ollama_gguf import holds_known_tower

_POOLED = (1, 2, 3)
_RANKED = 4
"""Values of llama.cpp's pooling type."""
_CLASSIFIERS = frozenset({"cls.weight", "cls.output.weight"})
_DIFFUSION = ("dream", "llada", "llada-moe", "rnd1")
"""They look both ways as encoders do, but make no embeddings."""
_PROJECTOR = "a projector for images or sound (mmproj)"
_ACCESSORIES = {
    **dict.fromkeys(["clip", "mmproj", "projector"], _PROJECTOR),
    "imatrix": "an importance matrix",
}


def inspect_gguf(path: Path, *, model_id: str, owner: str) -> ModelSource:
    """Takes any part of a split model."""
    file = read_gguf(path.absolute())
    if is_adapter(file):
        return inspect_adapter(file.parts[0], model_id=model_id, owner=owner)
    if accessory := _accessory(file):
        found = ", and this one is found beside it" if accessory == _PROJECTOR else ""
        raise ModelError(
            f"{path} is {accessory}, not a model. Name the model's own GGUF file{found}."
        )
    created = int(max(part.stat().st_mtime for part in file.parts))
    first, task = file.parts[0], _task(file)
    own = first if task == "generation" and holds_known_tower(file) else None
    return ModelSource(
        model_id, first, "gguf", owner, created, file.size, task, file.context, projector=own
    )


def _accessory(file: Gguf) -> str | None:
    kinds = (str(file.metadata.get("general.type")), file.architecture)
    named = next((_ACCESSORIES[kind] for kind in kinds if kind in _ACCESSORIES), None)
    return named or (None if file.tensors else "a vocabulary with no weights")


def _task(file: Gguf) -> Task:
    pooling = file.setting("pooling_type")
    encoder = file.setting("attention.causal") is False or file.architecture == "t5encoder"
    if pooling == _RANKED or (encoder and file.tensors.keys() & _CLASSIFIERS):
        return "rerank"
    if pooling in _POOLED or (encoder and file.architecture not in _DIFFUSION):
        return "embedding"
    return "generation"

"""Models as `/api/tags`, `/api/ps` and `/api/show` describe them, and the progress of a pull."""

import json
import time
from collections.abc import Iterator

from stoker.core.downloads import FileProgress
from stoker.core.facts import Description, ModelFacts
from stoker.core.models import ModelCard, ModelSource
from stoker.core.requests import Json
from stoker.dialects.ollama.wire import timestamp

_FOR_EVER = 2**63 / 1e9
"""The longest of Go's durations."""


def listed(name: str, digest: str, source: ModelSource, facts: ModelFacts) -> Json:
    return {
        "name": name,
        "model": name,
        "modified_at": timestamp(source.created),
        "size": source.size,
        "digest": digest,
        "details": _details(source, facts),
    }


def running(entry: Json, *, memory: int, on_cpu: bool, context: int, seconds_left: float) -> Json:
    """`entry` is what `listed` gives."""
    return {key: value for key, value in entry.items() if key != "modified_at"} | {
        "size": memory,
        "expires_at": timestamp(time.time() + min(seconds_left, _FOR_EVER)),
        "size_vram": 0 if on_cpu else memory,
        "context_length": context,
    }


def shown(model: Description) -> Json:
    source, facts, card = model.source, model.facts, model.card or ModelCard(None, frozenset())
    parameters = [f"{name:<30} {value}" for name, value in _parameters(model)]
    optional = {
        "license": source.modelfile and source.modelfile.licence,
        "modelfile": "".join(f"{each}\n" for each in _modelfile(model, card)),
        "parameters": "\n".join(parameters),
        "template": _template(model, card),
        "system": card.system,
        "messages": [{"role": each.role, "content": each.content} for each in card.examples],
    }
    info = facts.metadata | {
        "general.architecture": facts.family,
        "general.parameter_count": facts.parameters,
    }
    if model.context:  # Apps fill as much as this says.
        info[f"{facts.family}.context_length"] = model.context
    return {key: value for key, value in optional.items() if value} | {
        "details": _details(source, facts),
        "model_info": info,
        "tensors": [
            {"name": name, "type": each.type, "shape": each.shape[::-1]}
            for name, each in facts.tensors.items()
        ],
        "capabilities": model.capabilities,
        "modified_at": timestamp(source.created),
    }


def pulling(progress: FileProgress) -> Json:
    return {
        "status": f"pulling {progress.label}",
        "digest": progress.digest,
        "total": progress.total,
        "completed": progress.completed,
    }


def _details(source: ModelSource, facts: ModelFacts) -> Json:
    return {
        "parent_model": "",
        "format": source.format,
        "family": facts.family,
        "families": [facts.family],
        "parameter_size": facts.parameter_size,
        "quantization_level": facts.quantisation,
    }


def _template(model: Description, card: ModelCard) -> str:
    """Apps search Ollama's own for `.Tools` and `.Suffix`, so one that the model has is given."""
    modelfile = model.source.modelfile
    return (modelfile and modelfile.template) or card.templates.get("default", "")


def _parameters(model: Description) -> Iterator[tuple[str, str]]:
    names = {"repetition_penalty": "repeat_penalty", "max_tokens": "num_predict"}
    if model.source.modelfile and "num_ctx" in model.source.modelfile.parameters:
        yield "num_ctx", str(model.context)
    for name, value in model.defaults.items():
        for each in value if isinstance(value, tuple) else [value]:
            yield names.get(name, name), json.dumps(each, ensure_ascii=False)


def _modelfile(model: Description, card: ModelCard) -> Iterator[str]:
    yield f"FROM {model.source.id}"
    if card.system:
        yield f'SYSTEM """{card.system}"""'
    yield from (f"PARAMETER {name} {value}" for name, value in _parameters(model))

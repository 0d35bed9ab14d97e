"""The small layers of an Ollama manifest, which hold what its Modelfile said."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from stoker.core.errors import ModelError
from stoker.core.models import Modelfile
from stoker.core.requests import Message
from stoker.formats.files import read_json, read_json_value, require_file

_MESSAGES = TypeAdapter(tuple[Message, ...] | None)


def read_modelfile(manifest: Path, blobs: Mapping[str, Path]) -> Modelfile:
    """`blobs` has each layer's file by its kind, and the manifest's own under "config"."""

    def text(kind: str) -> str:
        data = require_file(blobs[kind]).read_bytes() if kind in blobs else b""
        return data.decode(errors="replace")

    config = read_json(blobs["config"]) if "config" in blobs else {}
    return Modelfile(
        digest=hashlib.sha256(manifest.read_bytes()).hexdigest(),
        manifest=manifest,
        system=text("system"),
        messages=_messages(blobs["messages"]) if "messages" in blobs else (),
        parameters=read_json(blobs["params"]) if "params" in blobs else {},
        template=text("template") or text("prompt"),  # Early versions called it the latter.
        renderer=str(config.get("renderer") or ""),
        licence=text("license"),
    )


def _messages(path: Path) -> tuple[Message, ...]:
    try:
        return _MESSAGES.validate_python(read_json_value(path)) or ()
    except ValidationError:
        raise ModelError(f"{path} should hold messages. Create the model again.") from None

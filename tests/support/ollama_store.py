"""Writes a store as `ollama create` does."""

import hashlib
import json
from pathlib import Path

CHATML = (
    "{{- range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n"
    "{{ end }}<|im_start|>assistant\n"
)


def create(store, name, weights, *, config=None, **layers):
    """A layer is text, or else JSON. Returns the manifest's path."""
    model, _, tag = name.partition(":")
    manifest = {
        "schemaVersion": 2,
        "config": _blob(store, "application/vnd.docker.container.image.v1+json", config or {}),
        "layers": [
            _blob(store, f"application/vnd.ollama.image.{kind}", content)
            for kind, content in ({"model": weights} | layers).items()
        ],
    }
    path = store / "manifests/registry.ollama.ai/library" / model / (tag or "latest")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(manifest))
    return path


def _blob(store, kind, content):
    if isinstance(content, Path):
        data = content.read_bytes()
    else:
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
    digest = hashlib.sha256(data).hexdigest()
    if not (path := store / "blobs" / f"sha256-{digest}").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return {"mediaType": kind, "digest": f"sha256:{digest}", "size": len(data)}

"""A stand-in for Ollama's registry on the loopback interface. Ollama itself can pull from it."""

import hashlib
import json
import re

from tests.support.cdn import Cdn, Handler, Loopback

_ROUTE = re.compile(r"/v2/([^/]+/[^/]+)/(manifests|blobs)/([^/]+)")
_MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Registry(Loopback):
    def __init__(self):
        super().__init__(_Handler)
        self.cdn = Cdn()
        self.manifests = {}
        """Under `namespace/model:tag`."""
        self.blobs = {}
        self.refusals = {}
        """A status and a message for every request of a kind: "manifests" or "blobs"."""
        self.requests = []
        self.environment = {"OLLAMA_REGISTRY_ENDPOINT": f"http://127.0.0.1:{self.server_port}"}

    def __enter__(self):
        self.cdn.__enter__()
        return super().__enter__()

    def __exit__(self, *_):
        self.cdn.__exit__()
        super().__exit__()

    def publish(self, name, **layers):
        """Takes `[namespace/]model:tag` and the bytes of each layer, and returns the manifest."""
        rootfs = {"type": "layers", "diff_ids": [*map(digest_of, layers.values())]}
        config = json.dumps({"model_format": "gguf", "rootfs": rootfs})
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST_TYPE,
            "config": self._add("application/vnd.docker.container.image.v1+json", config.encode()),
            "layers": [
                self._add(f"application/vnd.ollama.image.{kind}", data)
                for kind, data in layers.items()
            ],
        }
        self.manifests[name if "/" in name else f"library/{name}"] = manifest
        return manifest

    def _add(self, media_type, data):
        self.blobs[digest_of(data)] = data
        return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}


class _Handler(Handler):
    def respond(self):
        registry = self.server
        registry.requests.append(self.path)
        repository, kind, key = _ROUTE.fullmatch(self.path).groups()
        manifest = registry.manifests.get(f"{repository}:{key}".lower())
        if kind in registry.refusals:
            self._refuse(*registry.refusals[kind])
        elif kind == "manifests" and manifest:
            self.answer(200, json.dumps(manifest).encode(), {"Content-Type": _MANIFEST_TYPE})
        elif kind == "manifests" or key not in registry.blobs:
            self._refuse(404, f"{kind[:-1]} unknown")
        elif self.command == "HEAD":
            self.answer(200, registry.blobs[key])
        else:
            self.answer(307, headers={"Location": registry.cdn.url_of(registry.blobs[key])})

    def _refuse(self, status, message):
        self.answer(status, json.dumps({"errors": [{"code": "", "message": message}]}).encode())

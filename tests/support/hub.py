"""A stand-in for the Hugging Face hub on the loopback interface, serving folders."""

import hashlib
import json
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

from tests.support.cdn import Cdn, Handler, Loopback

_ROUTE = re.compile(
    r"(/api/models)?/(?P<name>[^/]+/[^/]+)(/(?P<verb>\w+)/(?P<revision>[^/]+)/?(?P<file>.*))?"
)
_LFS = (".gguf", ".safetensors", ".onnx", ".bin")
_MODEL_NOT_FOUND = 404, {"X-Error-Code": "RepoNotFound"}
_REVISION_NOT_FOUND = 404, {"X-Error-Code": "RevisionNotFound"}


def commit_of(revision):
    return hashlib.sha1(revision.encode()).hexdigest()


class Hub(Loopback):
    def __init__(self, home):
        super().__init__(_Handler)
        self.cdn = Cdn()
        self.repositories = {}
        """Folders under `owner/repo`, or under `owner/repo@branch`."""
        self.refusals = {}
        """A status and headers for every request of a kind: "tree", "revision" or "resolve"."""
        self.sizes = {}
        """What the listing claims that a file's size is."""
        self.gates = {}
        """A repository that has an event here answers only once it is set."""
        self.breaking = set()
        """Files whose download breaks off half way, and cannot be resumed."""
        self.requests = []
        self.tokens = set()
        self.downloads = []
        self.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": str(home / "huggingface"),
            "HF_HUB_CACHE": str(home / "huggingface" / "hub"),
            "HF_HUB_OFFLINE": "0",
            "OLLAMA_MODELS": str(home / "ollama"),
            "XDG_DATA_HOME": str(home / "share"),
            "OLLAMA_REGISTRY_ENDPOINT": "none",
        }

    def __enter__(self):
        self.cdn.__enter__()
        return super().__enter__()

    def __exit__(self, *_):
        for gate in self.gates.values():
            gate.set()
        self.cdn.__exit__()
        super().__exit__()

    def stand_in(self, monkeypatch):
        """For this process too, in which the library has already read its environment."""
        endpoint = self.environment["HF_ENDPOINT"]
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": self.environment["HF_HUB_CACHE"],
            "HF_TOKEN_PATH": self.environment["HF_HOME"] + "/token",
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.delenv("HF_TOKEN", raising=False)


class _Handler(Handler):
    def respond(self):
        self.server.requests.append(self.path)
        self.server.tokens.add(self.headers["Authorization"])
        found = _ROUTE.fullmatch(urlsplit(self.path).path)
        route = (
            {key: unquote(value or "") for key, value in found.groupdict().items()} if found else {}
        )
        name, verb = route.get("name"), route.get("verb")
        if gate := self.server.gates.get(name):
            gate.wait()
        folder, commit = self._revision(name, route.get("revision") or "main")
        if verb in self.server.refusals or not folder:
            missing = _REVISION_NOT_FOUND if name in self.server.repositories else _MODEL_NOT_FOUND
            status, headers = self.server.refusals.get(verb, missing)
            self.answer(status, b"{}", headers)
        elif verb == "resolve":
            self._send_file(folder, route["file"], commit)
        elif verb == "tree":
            paths = sorted(filter(Path.is_file, folder.rglob("*")))
            files = [_entry(folder, path, self.server.sizes) for path in paths]
            self.answer(200, json.dumps(files).encode())
        else:
            self.answer(200, json.dumps({"id": name, "sha": commit}).encode())

    def _revision(self, name, revision):
        for key, folder in self.server.repositories.items():
            repository, _, branch = key.partition("@")
            commit = commit_of(branch or "main")
            if repository == name and revision in (branch or "main", commit):
                return folder, commit
        return None, None

    def _send_file(self, folder, name, commit):
        data = (folder / name).read_bytes()
        headers = {"X-Repo-Commit": commit, "ETag": _etag(name, data)}
        if self.command == "GET":
            self.server.downloads.append(name)
        if self.command == "GET" and name.endswith(_LFS) and name not in self.server.breaking:
            self.answer(302, headers={"Location": self.server.cdn.url_of(data)})
        elif name not in self.server.breaking or self.command == "HEAD":
            self.answer(200, data, headers)
        elif self.server.downloads.count(name) == 1:
            self.answer(200, data[: len(data) // 2], headers | {"Content-Length": len(data)})
        else:
            self.answer(410, b"")


def _etag(name, data):
    return (hashlib.sha256 if name.endswith(_LFS) else hashlib.sha1)(data).hexdigest()


def _entry(folder, path, sizes):
    name, data = path.relative_to(folder).as_posix(), path.read_bytes()
    size = sizes.get(name, len(data))
    entry = {"type": "file", "path": name, "size": size, "oid": hashlib.sha1(data).hexdigest()}
    lfs = {"oid": _etag(name, data), "size": size, "pointerSize": 134}
    return entry | ({"lfs": lfs} if name.endswith(_LFS) else {})

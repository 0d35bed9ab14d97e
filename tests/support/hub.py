"""A stand-in for the Hugging Face hub on the loopback interface, serving folders."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

_ROUTE = re.compile(
    r"(/api/models)?/(?P<name>[^/]+/[^/]+)(/(?P<verb>\w+)/(?P<revision>[^/]+)/?(?P<file>.*))?"
)
_MODEL_NOT_FOUND = 404, {"X-Error-Code": "RepoNotFound"}
_REVISION_NOT_FOUND = 404, {"X-Error-Code": "RevisionNotFound"}


def commit_of(revision):
    return hashlib.sha1(revision.encode()).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Handler)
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
        self.downloads = []
        self.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": str(home / "huggingface"),
            "HF_HUB_CACHE": str(home / "huggingface" / "hub"),
            "HF_HUB_OFFLINE": "0",
            "OLLAMA_MODELS": str(home / "ollama"),
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for gate in self.gates.values():
            gate.set()
        self.shutdown()
        self.server_close()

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

    def handle_error(self, *_):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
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
            self._answer(status, b"{}", headers)
        elif verb == "resolve":
            self._send_file(folder, route["file"], commit)
        elif verb == "tree":
            paths = sorted(filter(Path.is_file, folder.rglob("*")))
            files = [_entry(folder, path, self.server.sizes) for path in paths]
            self._answer(200, json.dumps(files).encode())
        else:
            self._answer(200, json.dumps({"id": name, "sha": commit}).encode())

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass

    def _revision(self, name, revision):
        for key, folder in self.server.repositories.items():
            repository, _, branch = key.partition("@")
            commit = commit_of(branch or "main")
            if repository == name and revision in (branch or "main", commit):
                return folder, commit
        return None, None

    def _send_file(self, folder, name, commit):
        data = (folder / name).read_bytes()
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(data).hexdigest()}
        if self.command == "GET":
            self.server.downloads.append(name)
        if name not in self.server.breaking or self.command == "HEAD":
            self._answer(200, data, headers)
        elif self.server.downloads.count(name) == 1:
            self._answer(200, data[: len(data) // 2], headers | {"Content-Length": len(data)})
        else:
            self._answer(410, b"")

    def _answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


def _entry(folder, path, sizes):
    name = path.relative_to(folder).as_posix()
    oid = hashlib.sha1(path.read_bytes()).hexdigest()
    return {"type": "file", "path": name, "size": sizes.get(name, path.stat().st_size), "oid": oid}

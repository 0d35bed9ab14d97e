"""A stand-in for the Hugging Face hub on the loopback interface, serving folders."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_COMMIT = "1" * 40
_ROUTE = re.compile(r"(/api/models)?/(?P<name>[^/]+/[^/]+)(/(?P<verb>\w+)/[^/]+/?(?P<file>.*))?")


class Hub(ThreadingHTTPServer):
    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories = {}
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

    def handle_error(self, *_):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        route = _ROUTE.fullmatch(unquote(urlsplit(self.path).path))
        if route and (gate := self.server.gates.get(route["name"])):
            gate.wait()
        folder = route and self.server.repositories.get(route["name"])
        if not folder:
            self._answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        elif route["verb"] == "resolve":
            self._send_file(folder, route["file"])
        elif route["verb"] == "tree":
            files = [_entry(folder, path) for path in sorted(folder.rglob("*")) if path.is_file()]
            self._answer(200, json.dumps(files).encode())
        else:
            self._answer(200, json.dumps({"id": route["name"], "sha": _COMMIT}).encode())

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass

    def _send_file(self, folder, name):
        data = (folder / name).read_bytes()
        headers = {"X-Repo-Commit": _COMMIT, "ETag": hashlib.sha1(data).hexdigest()}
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


def _entry(folder, path):
    name = path.relative_to(folder).as_posix()
    oid = hashlib.sha1(path.read_bytes()).hexdigest()
    return {"type": "file", "path": name, "size": path.stat().st_size, "oid": oid}

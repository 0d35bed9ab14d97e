"""The host to which the hub and Ollama's registry redirect a request for a large file."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Loopback(ThreadingHTTPServer):
    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on purpose."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.respond()

    def do_HEAD(self):
        self.respond()

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


class Cdn(Loopback):
    def __init__(self):
        super().__init__(_Handler)
        self.files = {}
        self.requests = []
        """The file's whole contents and the headers, for each."""
        self.takes_ranges = True
        self.most_bytes = None
        """Each answer breaks off after this many."""
        self.gate = None
        """An event, until which each answer of over a mebibyte stops half way."""

    def __exit__(self, *_):
        if self.gate:
            self.gate.set()
        super().__exit__()

    def url_of(self, data):
        """Under another name for the loopback interface, as clients tell hosts apart."""
        self.files[key := hashlib.sha256(data).hexdigest()] = data
        return f"http://localhost:{self.server_port}/{key}?signature=secret"

    def starts(self, data):
        """The offset from which each request for that file asked for it."""
        return [_range(headers, data)[0] for each, headers in self.requests if each == data]


class _Handler(Handler):
    def respond(self):
        cdn = self.server
        data = cdn.files[self.path[1:].partition("?")[0]]
        cdn.requests.append((data, self.headers))
        ranged = cdn.takes_ranges and "Range" in self.headers
        start, end = _range(self.headers if ranged else {}, data)
        headers = {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"} if ranged else {}
        body = data[start:end][: cdn.most_bytes]
        half = len(body) // 2
        self.answer(206 if ranged else 200, body[:half], headers | {"Content-Length": end - start})
        if cdn.gate and len(body) > 2**20:
            cdn.gate.wait()
        self.wfile.write(body[half:])


def _range(headers, data):
    first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("Range", "bytes=0-")).groups()
    return int(first), min(int(last or len(data)) + 1, len(data))

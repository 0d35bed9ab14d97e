"""A web server on the loopback interface that has one picture, and several faults."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.support.vision import blotches

PICTURE = blotches(40, 30, seed=77)


class ImageHost(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.name}"
        self.asked = []
        """The headers of each request."""
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(dict(self.headers))
        path, _, query = self.path.partition("?")
        with suppress(OSError):
            match path:
                case "/picture":
                    self._begin(200, {"content-length": len(PICTURE), "content-type": "text/plain"})
                    self.wfile.write(PICTURE)
                case "/redirect":
                    self._begin(302, {"location": unquote(query), "set-cookie": "session=1"})
                case "/loop":
                    self._begin(302, {"location": "/loop"})
                case "/announced":
                    self._begin(200, {"content-length": 10**9})
                case "/unannounced":
                    self._begin(200, {})
                    self.wfile.write(bytes(200_000))
                case "/drip":
                    self._begin(200, {})
                    while not self.server.closing.wait(0.01):
                        self.wfile.write(b".")
                case "/hang-up":
                    pass
                case _:
                    self._begin(404, {})

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass

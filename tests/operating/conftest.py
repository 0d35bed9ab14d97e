import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.operating.rig import ALICE, BOB, bearer, patched
from tests.support.encoders import write_tiny_encoder
from tests.support.server import Server


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.batches += ExportTraceServiceRequest.FromString(body).resource_spans
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="package")
def collector():
    """An OTLP receiver. `environment` points a server at it, and `batches` holds what came."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Receiver) as receiver:
        receiver.batches = []
        receiver.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{receiver.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "NO_PROXY": "127.0.0.1",
        }
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        yield receiver
        receiver.shutdown()


@pytest.fixture(scope="package")
def team(tmp_path_factory, tiny_folder, collector):
    """A server as a team would run it. Its `http` client has Alice's key."""
    folder = tmp_path_factory.mktemp("team")
    (folder / "keys").write_bytes(f"# The team\r\n\r\n {BOB} # Bob\r\n".encode("utf-8-sig"))
    flags = (
        "--threads 1 --api-key-file keys --log-format json --max-body-size 12MB "
        "--cors-origin HTTPS://Chat.Example.com:443/ --allowed-host llm.example.com:8443 "
        "--max-queue 3 --queue-timeout 2"
    )
    with Server(
        folder,
        tiny_folder,
        write_tiny_encoder(folder / "bert"),
        *flags.split(),
        command=patched("stoker.runtime.router", _MOST_UNREAD=1000),
        STOKER_API_KEY=f"spare-key,{ALICE}",
        **collector.environment,
    ) as server:
        server.http.headers.update(bearer(ALICE))
        yield server

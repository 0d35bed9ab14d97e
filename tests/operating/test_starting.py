"""What a server tells, and what it holds back, until its first model is downloaded and loaded."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from stoker.cli.terminal.client import Client
from tests.operating.rig import (
    ALICE,
    COMPLETE,
    bearer,
    metric,
    refusal,
    serve_puppets,
    write_puppets,
)
from tests.support.server import StartingServer, wait_until

BRIEF = {"prompt": "Once", "max_tokens": 1}
# The hub's library would otherwise count only every 10 MB.
SMALL_CHUNKS = "import huggingface_hub.constants as c; c.DOWNLOAD_CHUNK_SIZE = 2**16"
STALL_HALF_CONVERTED = """
import os, time
from stoker.runtime.child import Pipe

def report_and_stall(pipe, fraction, report=Pipe.report_progress):
    report(pipe, fraction)
    while fraction > 0.5 and os.path.exists("hold"):
        time.sleep(0.02)

Pipe.report_progress = report_and_stall
"""


@pytest.fixture
def downloading(machine, hub, tiny_folder, tmp_path):
    """Starts a server, and returns it when the weights have stalled half way."""
    hub.repositories["team/tiny"] = tiny_folder
    hub.cdn.gate = threading.Event()
    command = sys.executable, "-c", f"{SMALL_CHUNKS}; import stoker.cli; stoker.cli.main()"
    servers = []

    def start(*flags):
        arguments = "team/tiny", "--threads=1", *flags
        servers.append(StartingServer(tmp_path, *arguments, command=command, **machine))
        wait_until(lambda: hub.cdn.requests)
        return servers[-1]

    yield start
    for server in servers:
        server.stop(signal.SIGKILL)


def status(server):
    return server.http.get("/", headers=bearer(ALICE)).json()


def test_the_download_is_told_to_those_with_a_key_and_requests_wait(downloading, hub, tiny_folder):
    server = downloading("--api-key", ALICE)
    health = server.http.get("/health")
    assert (health.status_code, health.json()) == (503, {"status": "starting", "models": {}})
    assert "<title>" in server.http.get("/", headers={"accept": "text/html"}).text
    assert server.http.get("/page/js/main.js").status_code == 200
    assert refusal(server.http.get("/")) == (401, "invalid_api_key")
    assert refusal(server.http.get("/health", headers={"host": "a.test"}))[1] == "host_not_allowed"
    assert server.http.get("/health", headers={"origin": "http://a.test"}).status_code == 403

    size = (tiny_folder / "model.safetensors").stat().st_size
    wait_until(lambda: status(server)["starting"]["download"]["completed"] > size // 4)
    early = status(server)
    download = early["starting"]["download"]
    assert (early["status"], early["models"]) == ("starting", [])
    assert (download["model"], download["total"]) == ("team/tiny", size)
    assert download["completed"] <= size // 2

    with ThreadPoolExecutor() as threads, closing(Client(server.url, ALICE)) as terminal:
        try:
            listing = threads.submit(terminal.models)
            reply = threads.submit(server.http.post, COMPLETE, json=BRIEF, headers=bearer(ALICE))
            wait_until(lambda: status(server)["starting"]["waiting"] == 1)
        finally:
            hub.cdn.gate.set()
        assert reply.result().status_code == 200
        assert [model["state"] for model in listing.result()] == ["ready"]
    late = status(server)
    assert (late["status"], late["starting"]) == ("ok", None)
    assert late["started_at"] == early["started_at"]


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 0), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_signal_ends_the_download_and_the_server(downloading, hub, sent, code):
    server = downloading()
    server.process.send_signal(sent)
    hub.cdn.gate.set()  # After Ctrl-C, the hub's library waits for the file that it is reading.
    assert server.process.wait(60) == code
    assert "Traceback" not in server.log
    assert "is ready" not in server.log


def test_a_failed_download_ends_the_server_and_refuses_those_who_wait(machine, hub, tmp_path):
    gate = hub.gates["team/none"] = threading.Event()
    with (
        ThreadPoolExecutor() as threads,
        StartingServer(tmp_path, "team/none", **machine) as server,
    ):
        reply = threads.submit(server.post, COMPLETE, **BRIEF)
        wait_until(lambda: status(server)["starting"] == {"download": None, "waiting": 1})
        gate.set()
        assert refusal(reply.result()) == (503, "shutting_down")
        assert server.process.wait(60) == 1
    assert server.log.splitlines()[-1].startswith("stoker: Cannot download team/none")
    assert "Traceback" not in server.log


def test_a_model_that_loads_has_its_queue_and_its_memory_counted(tmp_path):
    write_puppets(tmp_path, "first", "slow")
    (hold := tmp_path / "slow" / "hold").touch()
    flags = "./first", "./slow", "--grace-seconds=0"
    with ThreadPoolExecutor() as threads, serve_puppets(tmp_path, *flags) as server:

        def loading():
            now = status(server)
            slow = now["models"][1]
            return slow["waiting"] == 2 and slow.get("memory_bytes", 0) > 2**25 and now

        replies = [threads.submit(server.ask, COMPLETE, model="slow", **BRIEF) for _ in range(2)]
        now = wait_until(loading)
        first, slow = now["models"]
        assert (slow["state"], slow["running"]) == ("loading", 0)
        # Without the new worker, a total would be only the server's and the first worker's.
        others = psutil.Process(server.process.pid).memory_info().rss + first["memory_bytes"]
        assert min(now["memory_bytes"], metric(server, "memory_bytes")) > others + 2**24
        assert metric(server, "requests_waiting", model="slow") == 2
        hold.unlink()
        assert all(reply.result() for reply in replies)
        assert "load_progress" not in status(server)["models"][1]


def test_the_status_follows_the_conversion_of_weights(tiny_folder, tmp_path):
    def progress():
        return max((each.get("load_progress") or 0 for each in status(server)["models"]), default=0)

    (hold := tmp_path / "hold").touch()
    (tmp_path / "sitecustomize.py").write_text(STALL_HALF_CONVERTED)
    path = os.pathsep.join([str(tmp_path), *sys.path])
    with StartingServer(tmp_path, tiny_folder, "--threads=1", PYTHONPATH=path) as server:
        wait_until(lambda: 0.5 < progress() < 1)
        hold.unlink()
        assert server.ask(COMPLETE, **BRIEF)["choices"]
        assert progress() == 0

"""Streams that go quiet, break or are abandoned."""

import json
import socket
import sys

import pytest

from tests.support.server import Server, wait_until

COMPLETE = "/v1/completions"
ENDLESS = {"prompt": "Once", "max_tokens": -1, "ignore_eos": True, "n": 100}
"""More choices than run at once, so that some are queued."""
IMPATIENT = (
    "import stoker.cli, stoker.server.replies as replies;"
    "replies.KEEP_ALIVE_SECONDS = 0.05; stoker.cli.main()"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_folder):
    command = (sys.executable, "-c", IMPATIENT)
    with Server(tmp_path_factory.mktemp("streams"), tiny_folder, command=command) as server:
        yield server


def jobs(server):
    (model,) = server.http.get("/").json()["models"]
    return model["running"] + model["waiting"]


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_stops_running_and_queued_work(server, stream):
    hang_ups = server.log.count("the client hung up")
    body = json.dumps(ENDLESS | {"stream": stream})
    head = f"POST {COMPLETE} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as client:
        client.sendall((head + body).encode())
        wait_until(lambda: jobs(server))
    wait_until(lambda: server.log.count("the client hung up") > hang_ups)
    # Commands reach the worker in order, so once this is answered the cancellation is done.
    server.ask(COMPLETE, prompt="a", max_tokens=1)
    assert jobs(server) == 0


def test_a_quiet_stream_is_kept_alive(server):
    (worker,) = server.workers
    worker.suspend()
    try:
        with server.http.stream("POST", COMPLETE, json={"prompt": "a", "stream": True}) as response:
            lines = filter(None, response.iter_lines())
            assert next(lines).startswith(":")
            worker.resume()
            assert list(lines)[-1] == "data: [DONE]"
    finally:
        worker.resume()


def test_an_error_in_mid_stream_is_an_event_and_the_model_comes_back(server):
    with server.http.stream("POST", COMPLETE, json=ENDLESS | {"stream": True}) as response:
        lines = (line for line in response.iter_lines() if line.startswith("data: "))
        next(lines)
        server.workers[0].kill()
        *_, failure, done = lines
    assert json.loads(failure.removeprefix("data: "))["error"]["code"] == "worker_lost"
    assert done == "data: [DONE]"
    assert server.ask(COMPLETE, prompt="a", max_tokens=1)["usage"]["completion_tokens"] == 1

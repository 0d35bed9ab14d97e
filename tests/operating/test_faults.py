"""Workers that crash, hang or only toil, and servers that are told to stop."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest

from stoker.runtime.history import History
from stoker.runtime.watchdog import Watchdog
from stoker.server.gateway import model_address
from tests.operating.rig import (
    COMPLETE,
    CRASH,
    HANG,
    HELD,
    TOIL,
    metric,
    patched,
    refusal,
    serve_puppets,
    unread_request,
    write_puppets,
)
from tests.support.server import Server, wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    write_puppets(folder, "steady", "hanging", "crashing", "fatal")
    models = ("./steady", "./hanging", "./crashing", "./fatal")
    command = patched("stoker.server.connections", PATIENCE_SECONDS=0.5)
    with serve_puppets(folder, *models, "--stall-seconds", 1.5, command=command) as server:
        yield server


def ask(server, model, prompt="a"):
    return server.post(COMPLETE, model=model, prompt=prompt, max_tokens=2)


def health(server):
    return server.http.get("/health").json()


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_long_step_is_not_a_stall(server):
    assert ask(server, "steady", TOIL).status_code == 200
    assert metric(server, "worker_failures_total", model="steady") == 0


def test_a_hung_worker_is_reported_and_replaced_though_its_client_left(server):
    with unread_request(server, COMPLETE, {"model": "hanging", "prompt": HANG}):
        wait_until(lambda: health(server)["models"]["hanging"] == "stuck")
    assert health(server)["status"] == "degraded"
    assert ask(server, "steady").status_code == 200
    wait_until(lambda: metric(server, "model_loads_total", model="hanging") == 2)
    assert health(server)["status"] == "ok"

    response = ask(server, "hanging", HANG)
    assert refusal(response) == (503, "worker_lost")
    assert "made no progress" in response.text
    assert ask(server, "hanging").status_code == 200


def test_a_crash_fails_its_own_request_and_restarts_until_it_works(server):
    assert ask(server, "crashing").status_code == 200
    (server.folder / "crashing" / "broken").touch()
    response = ask(server, "crashing", CRASH)
    assert (*refusal(response), response.headers["retry-after"]) == (503, "worker_lost", "1")
    assert "status 3" in response.text
    assert "The weights are gone" in ask(server, "crashing").text
    assert health(server)["models"]["crashing"] == "restarting"
    assert "restarts in 1 s" in server.log
    assert ask(server, "steady").status_code == 200
    (server.folder / "crashing" / "broken").unlink()
    wait_until(lambda: health(server)["models"]["crashing"] == "ready")


def test_the_gateway_is_not_told_to_send_on_a_request_that_crashed_a_worker(server):
    address = model_address("", "fatal")
    response = server.post(address + COMPLETE, model="fatal", prompt=CRASH)
    assert refusal(response) == (500, "worker_lost")


def test_the_wait_doubles_up_to_a_minute_and_a_long_life_ends_it():
    history, waits = History(), []
    for lived in [1] * 9 + [3600]:
        history.note_failure("It crashed.", lived=lived)
        waits.append(round(history.wait))
    assert waits == [0, 1, 2, 4, 8, 16, 32, 60, 60, 0]


def test_a_worker_that_spins_is_given_up_in_the_end_unless_it_is_loading():
    def verdicts(loading):
        watchdog = Watchdog(120)
        return [watchdog.tick(second, loading=loading) for second in range(1, 1801)]

    *patient, last = verdicts(loading=False)
    assert not any(patient + verdicts(loading=True))
    assert "One step took" in last


def test_clients_that_stop_reading_or_sending_are_dropped(server):
    def connected(client):
        theirs = psutil.Process(server.process.pid).net_connections()
        return any(each.raddr == client.getsockname() for each in theirs)

    large = {"model": "steady", "tokens": [49_000] * 900_000}
    with (
        unread_request(server, "/detokenize", large) as deaf,
        socket.create_connection(("127.0.0.1", server.http.base_url.port)) as mute,
    ):
        mute.sendall(f"POST {COMPLETE} HTTP/1.1\r\ncontent-length: 9\r\n\r\n{{".encode())
        assert deaf.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: not connected(deaf))
        assert mute.recv(12) == b""


def test_health_tells_of_the_start_a_restart_and_the_drain(tmp_path):
    write_puppets(tmp_path, "model")
    hold = tmp_path / "model" / "hold"
    hold.touch()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def loading():
        try:
            response = httpx2.get(f"http://127.0.0.1:{port}/health")
        except httpx2.TransportError:
            return None
        return response.json()["models"] == {"model": "loading"} and response

    with ThreadPoolExecutor(1) as thread:
        starting = thread.submit(serve_puppets, tmp_path, "./model", "--port", port)
        early = wait_until(loading)
        hold.unlink()
        with starting.result() as server:
            assert (early.status_code, early.json()["status"]) == (503, "starting")
            hold.touch()
            ask(server, "model", CRASH)
            down = server.http.get("/health")
            assert (down.status_code, down.json()["status"]) == (503, "unavailable")
            hold.unlink()
            wait_until(lambda: health(server)["status"] == "ok")

            hold.touch()
            running = thread.submit(ask, server, "model", HELD)
            wait_until(lambda: metric(server, "requests_running"))
            server.process.terminate()
            wait_until(lambda: server.http.get("/health").status_code == 503)
            assert health(server)["status"] == "draining"
            assert refusal(ask(server, "model")) == (503, "shutting_down")
            with unread_request(server, COMPLETE, {"prompt": "a" * 10**7}) as large:
                assert large.recv(12) == b"HTTP/1.1 503"
            hold.unlink()
            assert running.result().json()["usage"]["completion_tokens"] == 2
            assert server.process.wait() == 0


def test_after_the_grace_time_a_stream_ends_with_an_error_and_the_cache_is_saved(
    tmp_path, tiny_folder
):
    body = {"prompt": "word " * 400, "max_tokens": -1, "ignore_eos": True, "n": 16, "stream": True}
    with Server(tmp_path, tiny_folder, "--threads", 1, "--grace-seconds", 0.1) as server:
        with server.http.stream("POST", COMPLETE, json=body) as response:
            lines = filter(None, response.iter_lines())
            next(lines)
            server.process.terminate()
            *_, failure, done = lines
        assert '"code":"shutting_down"' in failure
        assert done == "data: [DONE]"
        assert server.process.wait() == 0
        assert len(list(tmp_path.rglob("*.state"))) >= 400 // 64
        assert "Traceback" not in server.log


@pytest.mark.parametrize("last", [signal.SIGINT, signal.SIGKILL])
def test_a_second_signal_stops_at_once_and_even_a_frozen_worker_goes(tmp_path, last):
    write_puppets(tmp_path, "model")
    with (
        serve_puppets(tmp_path, "./model", "--grace-seconds", 3600) as server,
        unread_request(server, COMPLETE, {"prompt": HANG}),
    ):
        wait_until(lambda: metric(server, "requests_running"))
        [worker] = server.workers
        if psutil.LINUX:
            worker.suspend()
        server.process.terminate()
        wait_until(lambda: health(server)["status"] == "draining")
        server.process.send_signal(last)
        assert server.process.wait(60) in (128 + signal.SIGINT, -signal.SIGKILL)
        wait_until(lambda: gone(worker))

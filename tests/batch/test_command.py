"""`stoker batch` as a process: its own server, signals, and servers that die."""

import os
import pty
import re
import signal
from contextlib import suppress

import httpx2
import psutil
import pytest

from tests.support.batch_command import (
    completion,
    ended,
    port_of,
    read_lines,
    run_batch,
    silent_port,
    started,
    write_lines,
)
from tests.support.server import Server, wait_until

FILES = ("in.jsonl", "-o", "out.jsonl")
QUICK, NAMES = 8, [f"n{at}" for at in range(9)]


@pytest.fixture
def folder(tmp_path):
    """With a job whose last line takes thousands of steps, so that it can be caught half done."""
    lines = [completion(name, 1 if at < QUICK else 2000) for at, name in enumerate(NAMES)]
    write_lines(tmp_path / "in.jsonl", lines)
    return tmp_path


def wait_for_quick_lines(http):
    def are_done():
        batches = http.get("/v1/batches").json()["data"]
        running = (each for each in batches if each["status"] == "in_progress")
        return any(each["request_counts"]["completed"] == QUICK for each in running)

    wait_until(are_done)


def check_resumed(folder, status, said):
    assert status == 0, said
    assert int(re.search(r"(\d+) of 9 lines", said)[1]) >= QUICK
    assert [each["custom_id"] for each in read_lines(folder / "out.jsonl")] == NAMES
    assert not [*folder.glob("out.jsonl?*")]


def test_ctrl_c_stops_a_running_servers_work(folder, tiny):
    with started(*FILES, cwd=folder, port=port_of(tiny)) as process:
        wait_for_quick_lines(tiny.http)
        process.send_signal(signal.SIGINT)
        assert ended(process)[0] == 130
    batches = tiny.http.get("/v1/batches").json()["data"]
    assert not any("stoker_batch" in (each["metadata"] or {}) for each in batches)
    assert not (folder / "out.jsonl").exists()
    check_resumed(folder, *run_batch(*FILES, cwd=folder, port=port_of(tiny)))


def own_server_of(process):
    """Its process, and the port that it listens on."""
    for child in psutil.Process(process.pid).children():
        with suppress(psutil.Error):
            for each in child.net_connections():
                if each.status == psutil.CONN_LISTEN:
                    return child, each.laddr.port
    return None


def test_its_own_server_is_private_and_outlives_no_kill(folder, tiny_folder):
    arguments = (*FILES, "--model", tiny_folder)
    with silent_port() as port:
        with started(*arguments, cwd=folder, port=port) as process:
            server, own_port = wait_until(lambda: own_server_of(process))
            key = (folder / "out.jsonl.stoker-job/key").read_text()
            with httpx2.Client(base_url=f"http://127.0.0.1:{own_port}", timeout=None) as http:
                assert http.get("/v1/batches").status_code == 401
                http.headers["authorization"] = f"Bearer {key}"
                wait_for_quick_lines(http)
            process.kill()
            ended(process)  # The server shares its standard error, and so has ended too.
        assert not [*folder.glob("data/*")]
        check_resumed(folder, *run_batch(*arguments, cwd=folder, port=port))
    with suppress(psutil.NoSuchProcess):
        assert server.status() == psutil.STATUS_ZOMBIE


def test_a_job_follows_its_server_to_a_new_address(folder, tiny_folder):
    arguments = (tiny_folder, "--max-file-size", "2000", "--grace-seconds", "0")
    with (
        Server(folder / "server", *arguments) as server,
        started(*FILES, cwd=folder, port=port_of(server)) as process,
    ):
        wait_for_quick_lines(server.http)
        server.stop()
        next(line for line in process.stderr if line.startswith("Paused."))
    with Server(folder / "server", *arguments) as server, silent_port() as port:
        check_resumed(folder, *run_batch(*FILES, "--url", server.url, cwd=folder, port=port))

        lines = [completion(f"n{at}", prompt="x" * (3000 if at == 1 else 900)) for at in range(4)]
        write_lines(folder / "in.jsonl", lines)
        assert run_batch(*FILES, "--overwrite", cwd=folder, port=port_of(server))[0] == 3
    errors = [each["error"] and each["error"]["code"] for each in read_lines(folder / "out.jsonl")]
    assert errors == [None, "request_too_large", None, None]


def test_a_terminal_gets_a_bar_and_a_lacking_server_is_passed_over(tmp_path, tiny, tiny_folder):
    (tmp_path / "other").symlink_to(tiny_folder)
    (tmp_path / "in.csv").write_text("text\nHello\n")
    arguments = ("in.csv", "-o", "out.csv", "--prompt", "{text}", "--model", "./other")
    screen, device = pty.openpty()
    shown = b""
    with started(
        *arguments, "--schema", '{"enum": ["=1"]}', cwd=tmp_path, port=port_of(tiny), stderr=device
    ) as process:
        os.close(device)
        with os.fdopen(screen, "rb", buffering=0) as reader, suppress(OSError):
            while more := reader.read(4096):
                shown += more
        assert process.wait() == 0
    assert re.search("lacks ./other.*━.* of 1 lines", shown.decode(), re.DOTALL)
    assert (tmp_path / "out.csv").read_text() == "text,reply,error\nHello,'=1,\n"

"""Prefixes that outlive the server."""

import signal
import stat

import pytest

from tests.support.server import Server, run_stoker, wait_until

SECRET = "The combination of the safe is written under the third stair. "
BLOCK_TOKENS = 64


@pytest.fixture
def serve(tmp_path, tiny_folder):
    return lambda *flags: Server(tmp_path, tiny_folder, *flags)


def ask(server, **fields):
    reply = server.ask("/v1/completions", prompt=SECRET * 40, temperature=0, **fields)
    return reply["choices"][0]["text"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def saved(folder):
    return sorted(folder.rglob("*.state"), key=lambda path: int(path.name.partition("-")[0]))


def test_a_prefix_survives_kill_9_and_damage_only_costs_time(serve, tmp_path):
    server = serve()
    segments = server.ask("/tokenize", prompt=SECRET * 40)["count"] // BLOCK_TOKENS
    text, cached = ask(server)
    assert cached == 0
    assert str(tmp_path / "cache" / "prefixes") in server.log
    wait_until(lambda: len(saved(tmp_path)) >= segments)
    (worker,) = server.workers
    server.stop(signal.SIGKILL)
    wait_until(lambda: not worker.is_running() or worker.status() == "zombie")

    files = saved(tmp_path)
    assert stat.S_IMODE(files[0].parent.stat().st_mode) == 0o700
    assert not any(b"combination" in path.read_bytes() for path in files)
    with serve() as server:
        assert ask(server, cache_salt="other") == (text, 0)
        assert ask(server) == (text, segments * BLOCK_TOKENS)

    files[3].write_bytes(files[3].read_bytes()[:-1] + b"?")
    with serve() as server:
        assert ask(server) == (text, 3 * BLOCK_TOKENS)


def test_the_cache_can_be_turned_off_shown_and_cleared(serve, tmp_path):
    def cache(command):
        return run_stoker("cache", command, "--cache-dir", tmp_path / "cache", cwd=tmp_path).stdout

    with serve("--no-disk-cache") as server:
        ask(server)
    assert not saved(tmp_path)
    with serve() as server:
        ask(server)
    assert saved(tmp_path)
    assert "KB" in cache("show")
    cache("clear")
    assert not saved(tmp_path)
    assert "KB" not in cache("show")

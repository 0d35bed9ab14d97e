"""Loading and unloading, on a real server."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.operating.rig import COMPLETE, ENDLESS, metric, unread_request
from tests.support.server import Server, run_stoker, wait_until

ROOM_FOR_TWO = "800MiB"


def serve_copies(tmp_path, folder, names, *arguments):
    (tmp_path / "models").mkdir()
    for name in names:
        (tmp_path / "models" / name).symlink_to(folder)
    return Server(tmp_path, "--threads", "1", "--no-disk-cache", *arguments)


def complete(server, model):
    return server.post("/v1/completions", model=model, prompt="Hello", max_tokens=1)


def loaded(server):
    return [each["id"] for each in server.http.get("/v1/models").json()["data"] if each["loaded"]]


def test_models_load_once_on_first_use_and_the_least_recently_used_gives_way(tmp_path, tiny_folder):
    with serve_copies(tmp_path, tiny_folder, "abc", "--memory", ROOM_FOR_TWO) as server:
        assert (loaded(server), server.workers) == ([], [])
        with ThreadPoolExecutor(6) as clients:
            replies = list(clients.map(lambda _: complete(server, "a"), range(6)))
        assert [reply.status_code for reply in replies] == [200] * 6
        assert (server.log.count("Loading a"), len(server.workers)) == (1, 1)

        for name in "bac":
            assert complete(server, name).json()["model"] == name
        assert (loaded(server), len(server.workers)) == (["a", "c"], 2)


def test_a_model_in_use_stays_through_idle_time_and_want_of_memory(tmp_path, tiny_folder):
    arguments = ("--memory", "400MiB", "--idle-unload-seconds", "1.5")
    with serve_copies(tmp_path, tiny_folder, "ab", *arguments) as server:
        body = {"model": "a", "prompt": "Hi", "max_tokens": 2000, "n": 8, "ignore_eos": True}
        with server.http.stream("POST", "/v1/completions", json=body | {"stream": True}):
            [worker] = server.workers
            worker.suspend()  # So that the reply is under way for as long as the test needs.
            try:
                refused = [complete(server, "b") for _ in range(2)]
                assert loaded(server) == ["a"]
            finally:
                worker.resume()
        error = refused[-1].json()["error"]
        assert (refused[-1].status_code, error["code"]) == (503, "insufficient_memory")
        assert re.search(r"needs 0\.\d\d GiB.* 0\.\d\d GiB is available", error["message"])
        assert re.search(r"held by a \(0\.\d\d GiB\), in use", error["message"])

        wait_until(lambda: not server.workers)
        assert (loaded(server), server.log.count("Unloading a")) == ([], 1)
        assert complete(server, "a").status_code == 200


def test_a_replacement_with_no_room_beside_the_old_model_waits_for_it(tmp_path, tiny_folder):
    folder = shutil.copytree(tiny_folder, tmp_path / "a")
    with Server(tmp_path, folder, "--threads", 1, "--memory", "400MiB") as server:
        complete(server, "a")
        [before] = server.http.get("/").json()["models"]
        with ThreadPoolExecutor(1) as client:
            with unread_request(server, COMPLETE, ENDLESS):
                wait_until(lambda: metric(server, "requests_running"))
                (folder / "config.json").touch()
                later = client.submit(complete, server, "a")
                wait_until(lambda: later.done() or not loaded(server))
                assert server.log.count("Loading a") == 1
            assert later.result().status_code == 200
        [after] = server.http.get("/").json()["models"]
    assert after["kv_tokens_total"] == before["kv_tokens_total"]


def test_the_only_model_not_fitting_stops_the_start_with_the_figures(tmp_path, tiny_folder):
    result = run_stoker("serve", tiny_folder, "--port", 0, "--memory", "100MiB", cwd=tmp_path)
    assert result.returncode == 1
    assert re.search(r"tiny. It needs 0\.\d\d GiB .* 0\.10 GiB is available", result.stderr)
    assert "Traceback" not in result.stderr

"""Models whose files are replaced, removed or faulty, on a real server."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from safetensors.numpy import load_file, save_file

from tests.operating.rig import CHAT, COMPLETE, HELD, HELLO, refusal, serve_puppets, write_puppets
from tests.support.server import wait_until

POISON = 1234


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("revisions")
    write_puppets(folder, "named", "listed", "slow")
    (folder / "models").mkdir()
    for name in ("listed", "slow"):
        (folder / name).rename(folder / "models" / name)
    flags = ("--models-dir", "models", "--max-queue", 0, "--context", 64)
    with serve_puppets(folder, "./named", *flags) as server:
        yield server


def rewrite_template(folder, text):
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"chat_template": text}))


def hold(folder):
    """With no date, so that the folder does not count as changed."""
    (folder.parent / "hold").touch()
    os.utime(folder.parent / "hold", (0, 0))
    (folder.parent / "hold").rename(folder / "hold")


def prompt_tokens(server, model):
    return server.ask(CHAT, model=model, messages=HELLO, max_tokens=1)["usage"]["prompt_tokens"]


def states(server):
    return server.http.get("/health").json()["models"]


def test_a_named_model_is_read_anew_as_a_whole_even_after_a_crash(server):
    assert prompt_tokens(server, "named") > 3
    [first] = server.workers
    (server.folder / "named" / "notes.json").write_text("{}")
    assert prompt_tokens(server, "named") > 3
    assert server.workers == [first]

    rewrite_template(server.folder / "named", "a b c")
    first.kill()
    wait_until(lambda: states(server)["named"] == "unloaded")
    assert prompt_tokens(server, "named") == 3


def test_a_loaded_model_goes_on_while_its_files_are_not_whole(server):
    before = prompt_tokens(server, "named")
    (server.folder / "named").rename(server.folder / "away")
    assert server.ask(COMPLETE, model="named", prompt="a <|im_end|>", max_tokens=1)
    assert server.ask(CHAT, model="named", messages=[{"content": "<|im_end|>"}], max_tokens=1)
    assert prompt_tokens(server, "named") == before
    (server.folder / "away").rename(server.folder / "named")
    tokenizer = server.folder / "named" / "tokenizer.json"
    whole, workers = tokenizer.read_bytes(), server.workers
    tokenizer.write_bytes(whole[:1000])
    assert (prompt_tokens(server, "named"), server.workers) == (before, workers)
    tokenizer.write_bytes(whole)
    assert prompt_tokens(server, "named") == before
    wait_until(lambda: len(server.workers) == len(workers))


def test_a_replaced_or_removed_model_finishes_its_requests_and_its_worker_ends(server):
    folder, others = server.folder / "models" / "listed", set(server.workers)
    assert prompt_tokens(server, "listed") > 2
    [old] = set(server.workers) - others
    hold(folder)
    with ThreadPoolExecutor(2) as clients:
        running = clients.submit(server.ask, COMPLETE, model="listed", prompt=HELD, max_tokens=1)
        wait_until(lambda: server.http.get("/").json()["models"][1]["state"] == "ready")
        wait_until(lambda: 'running{model="listed"} 1' in server.http.get("/metrics").text)
        rewrite_template(folder, "a b")
        later = clients.submit(prompt_tokens, server, "listed")
        wait_until(lambda: states(server)["listed"] == "loading")
        assert old.is_running()
        (folder / "hold").unlink()
        assert running.result()["usage"]["completion_tokens"] == 1
        assert later.result() == 2
    wait_until(lambda: not psutil.pid_exists(old.pid))

    shutil.rmtree(folder)
    assert refusal(server.post(CHAT, model="listed", messages=HELLO)) == (404, "model_not_found")
    wait_until(lambda: set(server.workers) == others)


def test_files_that_change_during_a_load_are_never_served_mixed(server):
    """With no queue, too: requests that will find room wait for the load."""
    folder, others = server.folder / "models" / "slow", set(server.workers)
    hold(folder)
    with ThreadPoolExecutor(3) as clients:
        asked = [clients.submit(server.post, CHAT, model="slow", messages=HELLO) for _ in range(3)]
        wait_until(lambda: set(server.workers) - others)
        wait_until(lambda: 'waiting{model="slow"} 3' in server.http.get("/metrics").text)
        rewrite_template(folder, "a")
        (folder / "hold").unlink()
        assert [refusal(each.result()) for each in asked] == [(503, "model_changed")] * 3
    assert set(server.workers) == others
    assert prompt_tokens(server, "slow") == 1


def test_a_nan_fails_only_the_requests_that_meet_it(server, tiny_folder):
    folder = shutil.copytree(tiny_folder, server.folder / "models" / "poisoned")
    weights = load_file(folder / "model.safetensors")
    weights["model.embed_tokens.weight"][POISON, 0] = float("nan")
    save_file(weights, folder / "model.safetensors")
    sound = {"model": "poisoned", "prompt": [5, 6, 7], "max_tokens": 8, "temperature": 0}
    expected = server.ask(COMPLETE, **sound)["choices"]
    workers = server.workers

    for fields in (
        {},
        {"temperature": 1, "top_p": 0.5},
        {"structured_outputs": {"choice": ["a", "b"]}},
        {"echo": True, "logprobs": 2, "max_tokens": 0},
    ):
        response = server.post(COMPLETE, **sound | {"prompt": [5, POISON, 7, 8]} | fields)
        assert refusal(response) == (500, "non_finite_logits")
        assert server.ask(COMPLETE, **sound)["choices"] == expected
    *_, failure, _ = server.events(COMPLETE, **sound | {"prompt": [POISON]})
    assert failure["error"]["message"].startswith(
        "The model computed NaN or infinity after token 1."
    )
    assert server.workers == workers

"""Downloading, deleting and unloading by request and by command, and who may."""

import json
import subprocess
from contextlib import ExitStack

import ollama
import pytest

from stoker.cli.api_keys import admin_keys
from stoker.cli.pool import create_pool
from stoker.cli.serve import GROUPS
from stoker.cli.settings import DEFAULT_MODEL, Settings
from stoker.cli.terminal.finding import local_urls
from stoker.core.errors import SettingsError
from stoker.runtime.manager import MOST_DOWNLOADS
from tests.operating.rig import ALICE, BOB, bearer
from tests.runtime.fakes import SkippingLoop
from tests.support.ollama_store import create
from tests.support.server import STOKER, Server, clean_environment, run_stoker, wait_until

HELLO = [{"role": "user", "content": "Hello"}]
BRIEF = {"num_predict": 1}
EVERYTHING = ("--all-models", "--manage-models", "--threads", 1)


def names(listing):
    return {each.model for each in listing.models}


def test_an_app_pulls_uses_unloads_and_deletes(
    machine, registry, hub, weights, tiny_folder, tmp_path
):
    registry.publish("new:1b", model=weights.read_bytes(), system=b"Be new.")
    hub.repositories["team/tiny"] = tiny_folder
    manifest = create(tmp_path / "ollama", "theirs", weights, params={"num_ctx": 128})
    with Server(tmp_path, *EVERYTHING, **machine) as server, ollama.Client(server.url) as client:
        assert server.post("/api/chat", model="new:1b", messages=HELLO).status_code == 404
        assert registry.requests == hub.requests == []
        first, *reports, last = client.pull("new:1b", stream=True)
        assert (first.status, last.status) == ("pulling manifest", "success")
        assert max(each.completed or 0 for each in reports) == weights.stat().st_size
        assert client.pull("hf.co/team/tiny").status == "success"
        assert names(client.list()) == {"new:1b", "team/tiny:latest", "theirs:latest"}

        assert client.generate("new:1b", keep_alive="1h").done_reason == "load"
        assert 3500 < server.http.get("/").json()["models"][1]["unloads_in_seconds"] <= 3600
        assert client.chat("new:1b", keep_alive=0).done_reason == "unload"
        assert client.ps().models == server.workers == []
        assert client.chat("new:1b", HELLO, options=BRIEF, keep_alive=0).eval_count == 1
        wait_until(lambda: not server.workers)

        client.generate("new:1b")
        assert [client.delete(name).status for name in ("new:1b", "team/tiny:latest")] == [
            "success"
        ] * 2
        wait_until(lambda: not server.workers)
        assert names(client.list()) == {"theirs:latest"}
        for name, status, phrase in [("new:1b", 404, "not found"), ("theirs", 400, "ollama rm")]:
            with pytest.raises(ollama.ResponseError, match=phrase) as refused:
                client.delete(name)
            assert refused.value.status_code == status
        for stream in (False, True):
            with pytest.raises(ollama.ResponseError, match="no such model or tag"):
                list(client.pull("nothing", stream=stream))
        assert server.post("/api/pull", model="a/b:", stream=False).status_code == 400
    assert manifest.exists()


def test_namesakes_on_the_hub_and_in_the_registry_stay_apart(
    machine, registry, hub, weights, tiny_folder, tmp_path
):
    registry.publish("team/tiny:latest", model=weights.read_bytes())
    hub.repositories["team/tiny"] = tiny_folder
    with (
        Server(
            tmp_path, "team/tiny", "--manage-models", "--alias", "*=team/tiny", **machine
        ) as server,
        ollama.Client(server.url) as client,
    ):
        for act in (client.delete, lambda name: client.generate(name, keep_alive=0)):
            with pytest.raises(ollama.ResponseError, match="not found"):
                act("ollama:team/tiny")
        client.pull("team/tiny:latest")  # As an app updates what it has been listed.
        assert not registry.requests
        client.pull("ollama:team/tiny")
        formats = [client.show(name).details.format for name in ("team/tiny", "ollama:team/tiny")]
        assert formats == ["safetensors", "gguf"]
        client.delete("ollama:team/tiny")
        assert names(client.ps()) == {"team/tiny:latest"}
        assert run_stoker("rm", "-y", "team/tiny", cwd=tmp_path, **machine).returncode == 0
        assert names(client.list()) == set()


def test_pulls_are_limited_and_stop_when_their_clients_hang_up(
    machine, registry, weights, tmp_path
):
    registry.publish("new:latest", model=weights.read_bytes())
    registry.cdn.most_bytes = 1  # So none would ever end by itself.
    with Server(tmp_path, *EVERYTHING, **machine) as server:
        with ExitStack() as pulls:
            for _ in range(MOST_DOWNLOADS):
                pull = server.http.stream("POST", "/api/pull", json={"model": "new"})
                lines = pulls.enter_context(pull).iter_lines()
                pulls.callback(lines.close)
                assert "completed" in next(line for line in lines if "manifest" not in line)
            assert server.post("/api/pull", model="new").status_code == 429
        wait_until(
            lambda: server.http.request("DELETE", "/api/delete", json={"model": "new"}).is_success
        )
        assert not any((tmp_path / "data/models/blobs").glob("*.incomplete"))


def test_with_keys_only_an_admin_may(machine, registry, weights, tmp_path):
    registry.publish("new:1b", model=weights.read_bytes())
    registry.publish("team/new:latest", model=weights.read_bytes())
    (tmp_path / "stoker.toml").write_text('[presets.pirate]\nmodel = "small"')
    flags = ("--manage-models", "--api-key", ALICE, "--admin-key", BOB, "--alias", "gpt=small")
    with Server(tmp_path, weights, *flags, **machine) as server:

        def ask(key, route, **body):
            method = "DELETE" if route == "delete" else "POST"
            return server.http.request(method, f"/api/{route}", json=body, headers=bearer(key))

        for route in ("pull", "delete", "generate"):
            assert ask("wrong", route, model="new:1b", keep_alive=0).status_code == 401
            assert "admin key" in ask(ALICE, route, model="new:1b", keep_alive=0).json()["error"]
        chat = ask(ALICE, "chat", model="small", messages=HELLO, options=BRIEF, keep_alive=0)
        assert (chat.status_code, chat.headers["stoker-ignored"]) == (200, "keep_alive")
        assert not registry.requests
        assert ask(BOB, "pull", model="new:1b", stream=False).json() == {"status": "success"}
        assert ask(BOB, "pull", model="team/new", stream=False).status_code == 200
        # As Ollama's own client asks.
        assert ask(ALICE, "show", model="", name="new:1b", verbose=False).status_code == 200
        for name in ("small", "pirate", "gpt", str(weights)):
            assert ask(BOB, "delete", model=name).status_code in (400, 404)
        assert ask(BOB, "delete", model="new:1b").status_code == 200
        assert ask(ALICE, "show", model="new:1b").status_code == 404

        port = {"STOKER_PORT": server.url.rpartition(":")[2]}
        rows = run_stoker("ps", cwd=tmp_path, STOKER_API_KEY=ALICE, **port).stdout.splitlines()
        assert [row.split()[:2] for row in rows] == [["Model", "State"], ["small", "ready"]]
        refused = run_stoker("stop", "small", "--api-key", ALICE, cwd=tmp_path, **port)
        assert (refused.returncode, "admin key" in refused.stderr) == (1, True)
        stopped = run_stoker("stop", "small", cwd=tmp_path, STOKER_ADMIN_KEY=BOB, **port)
        assert (stopped.stdout, server.workers) == ("small is unloaded.\n", [])
    assert weights.exists()
    assert BOB not in server.log


@pytest.mark.parametrize(
    ("variables", "phrase"),
    [
        ({"ADMIN_KEY": BOB}, "no effect without --manage-models"),
        ({"MANAGE_MODELS": "1", "API_KEY": ALICE}, "only an admin key"),
        ({"MANAGE_MODELS": "1", "ADMIN_KEY": ""}, "STOKER_ADMIN_KEY is empty"),
        ({"MANAGE_MODELS": "1", "ADMIN_KEYS": BOB}, "STOKER_ADMIN_KEYS is empty or is not a"),
        ({"MANAGE_MODELS": "1", "ADMIN_KEY": "${KEY}"}, "placeholder"),
    ],
)
def test_an_unclear_right_stops_the_start(machine, monkeypatch, variables, phrase):
    for name, value in variables.items():
        monkeypatch.setenv(f"STOKER_{name}", value)
    with pytest.raises(SettingsError, match=phrase):
        admin_keys(Settings.load())


def test_run_downloads_the_model_for_the_running_server(machine, registry, weights, tmp_path):
    registry.publish("new:1b", model=weights.read_bytes(), params=json.dumps(BRIEF).encode())
    with Server(tmp_path, "--all-models", "--log-content", **machine) as server:
        assert "no model to serve yet" in server.log
        result = subprocess.run(
            [*STOKER, "run", "new:1b", "Sum", "this."],
            input=b"1\r\n2\r\n",
            env=clean_environment(**machine, STOKER_PORT=server.url.rpartition(":")[2]),
            capture_output=True,
            check=False,
        )
        assert result.returncode == 0, result.stderr
        wait_until(lambda: r"1\n2\n\nSum this." in server.log)


def test_a_server_in_ollamas_place_is_found_unless_a_port_is_set(machine):
    assert local_urls(Settings.load()) == ["http://127.0.0.1:8000", "http://127.0.0.1:11434"]
    assert local_urls(Settings.load(port=8000)) == ["http://127.0.0.1:8000"]


def test_a_folder_with_nothing_to_serve_is_a_warning(machine, tmp_path, caplog):
    (tmp_path / "models").mkdir()
    create_pool(Settings.load())
    assert "models holds no model that can be served" in caplog.text


def test_the_default_model_is_sampled_as_its_card_says(machine, hub, tiny_folder, tmp_path):
    hub.repositories[DEFAULT_MODEL] = tiny_folder
    (tmp_path / "stoker.toml").write_text(f'[models."{DEFAULT_MODEL}"]\ntop_p = 0.5')
    registry, loop = create_pool(Settings.load(models=[DEFAULT_MODEL])).registry, SkippingLoop()
    model = loop.run_until_complete(registry.find(None))
    sampling = loop.run_until_complete(model.processor()).card.sampling
    loop.close()
    assert (sampling.temperature, sampling.top_p) == (0.2, 0.5)


def test_the_help_has_every_option_once_within_80_columns(tmp_path):
    assert sorted(" ".join(GROUPS.values()).split()) == sorted(Settings.model_fields)
    text = run_stoker("serve", "--help", cwd=tmp_path, COLUMNS="80").stdout
    assert max(map(len, text.splitlines())) <= 80
    assert all(f"\n{heading}:\n" in text for heading in GROUPS)
    assert "\n  --no-drafting " in text

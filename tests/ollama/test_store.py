"""One server over all that is on disk: names, Modelfiles, presets, and what is added later."""

import hashlib
import shutil

import httpx2
import ollama
import pytest

from tests.support.gguf import write_tiny_gguf
from tests.support.hub import Hub
from tests.support.ollama_store import CHATML, create
from tests.support.server import Server, run_stoker

HELLO = [{"role": "user", "content": "Hello"}]
EXAMPLE = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Me!"}]
CONFIG = """
[models.small]
system = "Be small."
stop = "END"
top_k = 5

[presets.pirate]
model = "small"
system = "Be a pirate."
temperature = 1.5

[presets.orphan]
model = "later"
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory, weights, tiny_folder):
    home = tmp_path_factory.mktemp("home")
    store, bare = home / "ollama", home / "bare.gguf"
    write_tiny_gguf(bare, vocabulary=2048, metadata={"tokenizer.chat_template": None})
    parameters = {"temperature": 0.3, "num_predict": 3, "stop": ["a", "b"], "mirostat": 1}
    mario = {"system": "Be Mario.", "messages": EXAMPLE, "params": parameters, "license": "MIT"}
    create(store, "mario", weights, **mario)
    create(store, "small", weights)
    create(store, "short:1b", weights, params={"num_ctx": 256})
    create(store, "chatml", bare, template=CHATML)
    create(store, "custom", bare, template="Speak in verse. " + CHATML)
    create(store, "rendered", bare, config={"renderer": "glimmer"})
    (home / "models").mkdir()
    (home / "models" / "mine").symlink_to(tiny_folder)
    (home / "stoker.toml").write_text(CONFIG)
    return home


@pytest.fixture(scope="module")
def hub(home):
    with Hub(home) as mock:
        yield mock


@pytest.fixture(scope="module")
def server(home, hub):
    with Server(home, "--all-models", "--threads", 1, **hub.environment) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with ollama.Client(server.url) as client:
        yield client


def prompt_of(server, model, messages=HELLO):
    tokens = server.ask("/tokenize", model=model, messages=messages)["tokens"]
    return server.ask("/detokenize", model=model, tokens=tokens)["prompt"]


def chatml(*turns):
    text = "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in turns)
    return text + "<|im_start|>assistant\n"


def test_models_are_listed_under_ollamas_names_with_its_digests(home, client):
    listed = {each.model: each for each in client.list().models}
    names = {"mario", "small", "chatml", "custom", "rendered", "mine", "pirate"}
    assert listed.keys() == {"short:1b", *(f"{name}:latest" for name in names)}
    manifest = home / "ollama/manifests/registry.ollama.ai/library/mario/latest"
    assert listed["mario:latest"].digest == hashlib.sha256(manifest.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    "name", ["mario", "Mario:latest", "ollama:mario", "registry.ollama.ai/library/mario"]
)
def test_a_name_may_be_spelt_as_ollama_takes_it(server, name):
    assert server.http.get(f"/v1/models/{name}").json()["id"] == "ollama:mario:latest"


@pytest.mark.parametrize("name", ["short", "mario:1b", "mari"])
def test_another_tag_is_another_model(server, name):
    assert server.post("/api/show", model=name).status_code == 404


def test_a_modelfile_holds_on_every_api_until_a_request_overrides_it(server, client):
    turns = [("user", "Who?"), ("assistant", "Me!"), ("user", "Hello")]
    assert prompt_of(server, "mario") == chatml(("system", "Be Mario."), *turns)
    own = [{"role": "system", "content": "Be Luigi."}, *HELLO]
    assert prompt_of(server, "mario", own) == chatml(("system", "Be Luigi."), *turns)
    reply = server.ask("/v1/responses", model="mario", input="Hi", stop="☃", ignore_eos=True)
    assert (reply["temperature"], reply["top_p"], reply["usage"]["output_tokens"]) == (0.3, 0.9, 3)
    shown = client.show("mario")
    assert {("temperature", "0.3"), ("num_predict", "3"), ("stop", '"b"')} <= {
        tuple(line.split()) for line in shown.parameters.splitlines()
    }
    assert shown.license == "MIT"
    assert server.log.count("Modelfile are not applied: mirostat") == 1
    assert client.show("short:1b").modelinfo["llama.context_length"] == 256


def test_presets_and_models_of_one_file_share_a_worker_but_no_defaults(server, client):
    for name in ("pirate", "small", "mario"):
        assert client.chat(name, HELLO, options={"num_predict": 1}).done
    assert server.log.count("Loading ") == len(server.workers) == 1
    sizes = {each.model: each.size for each in client.ps().models}
    assert sizes.keys() == {"pirate:latest", "small:latest", "mario:latest"}
    assert sum(map(bool, sizes.values())) == 1
    assert prompt_of(server, "small") == chatml(("system", "Be small."), ("user", "Hello"))
    assert prompt_of(server, "pirate") == chatml(("system", "Be a pirate."), ("user", "Hello"))
    parameters = dict(line.split() for line in client.show("pirate").parameters.splitlines())
    expected = {"temperature": "1.5", "top_k": "5", "top_p": "0.9", "repeat_last_n": "64"}
    assert parameters == expected | {"stop": '"END"'}


def test_a_go_template_is_replaced_only_where_that_is_sure(server):
    assert prompt_of(server, "chatml") == chatml(("user", "Hello"))
    for name, what in [("custom", "Go template"), ("rendered", "renderer 'glimmer'")]:
        for path, body in [("/api/chat", {"messages": HELLO}), ("/api/generate", {"prompt": "a"})]:
            refusal = server.post(path, model=name, **body)
            assert (refusal.status_code, what in refusal.json()["error"]) == (400, True)


def test_what_is_added_is_served_with_no_restart(home, hub, server, client, weights, tiny_folder):
    assert "later, is not served" in server.post("/api/show", model="orphan").json()["error"]
    manifest = create(home / "ollama", "later", weights, system="First.")
    assert "First." in prompt_of(server, "orphan")
    assert [client.generate(name).done for name in ("later", "orphan")] == [True, True]
    create(home / "ollama", "later", weights, system="Second.")
    assert all("Second." in prompt_of(server, name) for name in ("later", "orphan"))
    manifest.unlink()
    assert server.post("/api/show", model="later").status_code == 404
    hub.repositories["team/new"] = tiny_folder
    assert run_stoker("pull", "team/new", cwd=home, **hub.environment).returncode == 0
    assert client.show("hf.co/team/new").details.format == "safetensors"
    shutil.rmtree(home / "huggingface")


@pytest.mark.parametrize(
    ("origin", "admitted"),
    [
        *[(each, True) for each in ("http://localhost:3000", "https://127.0.0.1", "app://-")],
        *[(each, True) for each in ("tauri://localhost", "vscode-webview://abc", "file://")],
        *[(each, False) for each in ("http://localhost.example.com", "null", "https://a.example")],
    ],
)
def test_local_pages_and_apps_are_let_in(server, origin, admitted):
    asking = {"origin": origin, "access-control-request-method": "POST"}
    for response in (
        server.http.get("/api/tags", headers={"origin": origin}),
        server.http.options("/api/chat", headers=asking),
    ):
        assert response.status_code == (200 if admitted else 403)
        assert (response.headers.get("access-control-allow-origin") == origin) == admitted
        assert admitted or response.json()["error"].endswith(f"with --cors-origin {origin}")
    assert admitted != (f"--cors-origin {origin}\n" in server.log)


def test_without_the_switch_they_are_not(tiny):
    assert tiny.http.get("/api/tags", headers={"origin": "http://localhost:3"}).status_code == 403


@pytest.mark.parametrize("base", ["", "/", "/api", "/v1"])
def test_any_base_url_leads_to_the_routes(server, base):
    assert httpx2.get(f"{server.url}{base}/api/version").json() == {"version": "0.24.0"}


def test_openais_errors_keep_their_shape_under_api_v1(server):
    assert server.http.get("/api/v1/models/nothing").json()["error"]["code"] == "model_not_found"


def test_stoker_show_needs_no_server(home, hub):
    shown = run_stoker("show", "pirate", cwd=home, **hub.environment).stdout
    for line in ("Architecture   llama", "System         Be a pirate.", "temperature = 1.5"):
        assert line in shown
    template = run_stoker("show", "models/mine", "--template", cwd=home, **hub.environment).stdout
    assert template.startswith("{% for message")
    asked = len(hub.requests)
    missing = run_stoker("show", "team/other", cwd=home, **hub.environment)
    assert (missing.returncode, "`stoker pull`" in missing.stderr) == (1, True)
    assert len(hub.requests) == asked

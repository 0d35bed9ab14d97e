"""A store laid out as Ollama lays out its own."""

import json
import shutil

import pytest

from stoker.catalog import find_model
from stoker.catalog.bases import find_base
from stoker.core.errors import ModelError, NoSuchModelError
from tests.support.adapters import write_adapter
from tests.support.gguf import write_tiny_gguf
from tests.support.server import Server, run_stoker

HELLO = [{"role": "user", "content": "Hello"}]


def add_manifest(store, place, **layers):
    path = store / "manifests" / place
    path.parent.mkdir(parents=True, exist_ok=True)
    described = [
        {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}
        for kind, digest in layers.items()
    ]
    path.write_text(json.dumps({"schemaVersion": 2, "layers": described}))
    return path


@pytest.fixture(scope="module")
def store(tmp_path_factory, gguf_file):
    store = tmp_path_factory.mktemp("ollama")
    bare = {"tokenizer.chat_template": None}
    write_tiny_gguf(store / "blobs" / "sha256-bb", vocabulary=2048, metadata=bare)
    shutil.copyfile(gguf_file, store / "blobs" / "sha256-aa")
    (store / "blobs" / "sha256-cc").write_text("{{ .Prompt }}!")
    (store / "blobs" / "sha256-dd").write_text("{}")
    library = "registry.ollama.ai/library"
    add_manifest(store, f"{library}/small/latest", model="aa", template="cc", params="dd")
    add_manifest(store, f"{library}/go/1b", model="bb", template="cc")
    add_manifest(store, "registry.ollama.ai/team/small/v2", model="aa")
    add_manifest(store, "hf.co/owner/repo/Q4_K_M", model="aa")
    add_manifest(store, f"{library}/cloud/latest")
    add_manifest(store, f"{library}/tuned/latest", model="aa", adapter="ee")
    add_manifest(store, f"{library}/lost/latest", model="ff")
    add_manifest(store, f"{library}/garbled/latest").write_text('{"layers": [3]}')
    return store


def contents(store):
    return {path: path.stat().st_mtime_ns for path in store.rglob("*")}


def test_models_are_served_in_place_and_a_go_template_is_not_guessed_at(store, tmp_path):
    before = contents(store)
    names = ("ollama:small", "ollama:go:1b")
    with Server(tmp_path, *names, "--threads", 1, OLLAMA_MODELS=str(store)) as server:
        assert server.ask("/v1/chat/completions", model=names[0], messages=HELLO, max_tokens=1)
        refused = server.post("/v1/chat/completions", model=names[1], messages=HELLO)
        assert (refused.status_code, "only Ollama's Go template" in refused.text) == (400, True)
    assert contents(store) == before


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("ollama:small:70b", "not in Ollama's store, which has .*ollama:small:latest"),
        ("ollama:cloud", "no GGUF weights on this machine"),
        ("ollama:tuned", "sha256-ee is missing"),
        ("ollama:lost", "sha256-ff is missing"),
        ("ollama:garbled", "not an Ollama manifest"),
    ],
)
def test_what_cannot_be_served_is_explained(store, monkeypatch, name, phrase):
    monkeypatch.setenv("OLLAMA_MODELS", str(store))
    with pytest.raises(ModelError, match=phrase):
        find_model(name)


def test_the_usual_folder_is_found_without_the_variable(store, tmp_path, monkeypatch):
    (tmp_path / ".ollama").mkdir()
    (tmp_path / ".ollama" / "models").symlink_to(store)
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert find_model("ollama:Team/Small:v2").owner == "team"


@pytest.mark.parametrize(
    ("name", "owner"),
    [
        ("small", "library"),
        ("Small:Latest", "library"),
        ("registry.ollama.ai/library/go:1b", "library"),
        ("team/small:V2", "team"),
        ("owner/repo:q4_k_m", "owner"),
        ("hf.co/owner/repo:Q4_K_M", "owner"),
    ],
)
@pytest.mark.usefixtures("machine")
def test_a_name_needs_no_prefix_and_no_request(store, hub, registry, monkeypatch, name, owner):
    ours = find_model(name, store=store)
    monkeypatch.setenv("OLLAMA_MODELS", str(store))
    assert (ours.id, ours.owner, ours) == (name, owner, find_model(name))
    assert hub.requests + registry.requests == []


@pytest.mark.parametrize("name", ["qwen3:4b", "small:70b", "ollama:qwen3", "team/gone:v1"])
@pytest.mark.usefixtures("machine")
def test_one_that_is_not_here_is_left_to_pull(store, registry, name):
    with pytest.raises(NoSuchModelError, match=f"`stoker pull (ollama:)?{name}`"):
        find_model(name, store=store)
    assert registry.requests == []


@pytest.mark.usefixtures("machine")
def test_a_path_comes_first_and_our_store_before_ollamas(store, tmp_path, gguf_file):
    (tmp_path / "ollama").symlink_to(store)
    own = tmp_path / "own"
    add_manifest(own, "registry.ollama.ai/library/Small/latest", model="aa")
    (own / "blobs").symlink_to(store / "blobs")
    assert find_model("small", store=own).path.is_relative_to(own)
    (tmp_path / "small").symlink_to(gguf_file)
    assert find_model("small", store=own).owner == "local"


@pytest.mark.usefixtures("machine")
def test_a_name_on_the_hub_keeps_its_meaning(store, hub, tmp_path, gguf_file):
    theirs = shutil.copytree(store, tmp_path / "ollama")
    for name, weights in {"a": "aa", "b": "aa", "c": "aa", "broken": "ff"}.items():
        add_manifest(theirs, f"registry.ollama.ai/o/{name}/latest", model=weights)
        hub.repositories[f"o/{name}"] = gguf_file.parent
    assert find_model("o/a").modelfile
    for name in ("hf.co/o/a", "o/a", "https://huggingface.co/o/b", "o/broken"):
        assert not find_model(name).modelfile
    adapter = find_model(str(write_adapter(tmp_path / "lora", "o/c")))
    assert not find_base(adapter, download=True).modelfile


def test_list_shows_each_source_under_names_that_serve_takes(store, tmp_path, tiny_folder, hub):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "mine").symlink_to(tiny_folder)
    environment = hub.environment | {"OLLAMA_MODELS": str(store)}
    lines = run_stoker("list", cwd=tmp_path, **environment).stdout.splitlines()
    rows = {line.split()[0]: line.split()[1:] for line in lines[1:] if "Cannot serve" not in line}
    assert list(rows) == [
        "models/mine",
        "ollama:go:1b",
        "ollama:hf.co/owner/repo:Q4_K_M",
        "ollama:small:latest",
        "ollama:team/small:v2",
    ]
    assert rows["models/mine"] == ["generation", "safetensors", "25.5", "MB", "native", "folder"]
    assert rows["ollama:go:1b"][-2:] == ["native", "Ollama"]
    assert sum("Cannot serve" in line for line in lines) == 4

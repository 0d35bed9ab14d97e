"""What `find_model` fetches from a hub on the loopback interface, and what it says if it fails."""

import errno
import json
import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from stoker.catalog import find_model
from stoker.catalog.listing import list_hub_cache
from stoker.core.errors import ModelError, NoSuchModelError
from tests.support.hub import commit_of

LLAMA = {"config.json": '{"model_type": "llama"}', "tokenizer.json": "{}"}
SCOPE = "Please enable access to public gated repositories in your fine-grained token settings"


@pytest.fixture
def publish(hub, tmp_path, monkeypatch, gguf_file):
    """Takes each file's text, or None for a real GGUF file."""
    hub.stand_in(monkeypatch)
    monkeypatch.setattr(
        "huggingface_hub.utils._http.time",
        SimpleNamespace(**vars(time) | {"sleep": lambda _: None}),  # Between retries.
    )

    def write(name, files):
        folder = hub.repositories[name] = tmp_path / "published" / name
        for number, (file, text) in enumerate(files.items()):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            # Padded, or else the cache would take them for one file.
            data = gguf_file.read_bytes() + bytes(number) if text is None else text.encode()
            (folder / file).write_bytes(data)

    return write


def refuse(source):
    raise ModelError(f"{source.id} is {source.size} bytes of {source.format}.")


def ggufs(*quantisations):
    return dict.fromkeys(f"m-{each}.gguf" for each in quantisations)


def test_a_bare_name_takes_the_default_quantisation_and_then_needs_no_request(hub, publish):
    publish("o/r", ggufs("Q2_K", "Q4_K_M", "Q8_0") | {"mtp-m-Q4_K_M.gguf": ""})
    first = find_model("hf.co/o/r")
    assert (first.id, first.owner, hub.downloads) == ("hf.co/o/r", "o", ["m-Q4_K_M.gguf"])
    find_model("o/r:Q8_0")
    hub.requests.clear()
    assert (find_model("o/r").path, hub.requests) == (first.path, [])


def test_a_bare_name_keeps_meaning_the_only_file_that_is_here(hub, publish):
    publish("o/r", ggufs("Q2_K", "Q4_K_M"))
    assert find_model("o/r:Q2_K").path == find_model("o/r").path
    assert hub.downloads == ["m-Q2_K.gguf"]


def test_the_name_under_which_a_file_is_listed_means_that_file(publish):
    publish("o/r", ggufs("Q8_0", "MTP-Q8_0"))
    here = find_model("o/r:m-MTP-Q8_0")
    assert list(list_hub_cache()) == ["o/r:Q8_0"]
    assert find_model("o/r:Q8_0").path == here.path


def test_a_file_that_is_here_is_not_taken_for_one_that_the_name_fits_better(publish):
    publish("o/r", ggufs("UD-Q4_K_XL", "Q4_K_XL", "Q4_K_M") | LLAMA | {"model.safetensors": "w"})
    find_model("o/r:UD-Q4_K_XL")
    assert find_model("o/r:Q4_K_XL").path.name == "m-Q4_K_XL.gguf"
    find_model("o/r:Q4_K_M")
    assert find_model("o/r").format == "safetensors"


def test_a_url_fetches_its_own_file(hub, publish):
    publish("o/r", dict.fromkeys(["v1/m[a]-Q8_0.gguf", "v2/m[a]-Q8_0.gguf"]))
    for folder in ("v1", "v2"):
        found = find_model(f"https://huggingface.co/o/r/resolve/main/{folder}/m[a]-Q8_0.gguf?a=b")
        assert (found.id, found.path.parent.name) == (f"o/r:{folder}/m[a]-Q8_0.gguf", folder)
    assert len(hub.downloads) == 2


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("revision", ["refs/pr/3", commit_of("refs/pr/3")])
def test_a_revision_is_fetched_listed_and_kept_apart(hub, publish, revision, background):
    publish("o/r", LLAMA | {"model.safetensors": "new"})
    publish("o/r@refs/pr/3", LLAMA | {"model.safetensors": "old"})
    name = f"o/r@{revision}"
    old = find_model(name, background=background)
    assert list(list_hub_cache()) == [name] == [old.id]
    new = find_model("o/r")
    assert [(each.path / "model.safetensors").read_text() for each in (old, new)] == ["old", "new"]
    hub.requests.clear()
    assert (find_model(name), hub.requests) == (old, [])


def test_only_the_weights_that_the_index_names_are_fetched(hub, publish):
    index = json.dumps({"weight_map": {"a": "model-1-of-1.safetensors"}})
    weights = ["model-1-of-1.safetensors", "model-1-of-2.safetensors", "model.fp16.safetensors"]
    publish("o/r", LLAMA | {"model.safetensors.index.json": index} | {n: n for n in weights})
    find_model("o/r")
    assert [name for name in hub.downloads if name in weights] == weights[:1]


@pytest.mark.parametrize("first", ["layers-0.safetensors", "model-1-of-1.safetensors"])
def test_shards_may_have_any_names(hub, publish, first):
    shards = [first, "mtp.safetensors"]
    index = json.dumps({"weight_map": dict(zip("ab", shards, strict=True))})
    weights = [*shards, "consolidated.safetensors"]
    publish("o/r", LLAMA | {"model.safetensors.index.json": index} | {n: n for n in weights})
    assert find_model("o/r").format == "safetensors"
    assert sorted(name for name in hub.downloads if name in weights) == shards


@pytest.mark.parametrize("tokenizer", [["vocab.json", "merges.txt"], ["vocab.txt"]])
def test_a_tokenizer_in_older_files_is_fetched(hub, publish, tokenizer):
    files = ["config.json", *tokenizer]
    publish("o/r", {name: json.dumps({name: 1}) for name in files} | {"model.safetensors": ""})
    with pytest.raises(ModelError, match="not downloaded"):
        find_model("o/r", check=refuse)
    assert sorted(hub.downloads) == sorted(files)


@pytest.mark.parametrize(
    ("files", "weights", "kind"),
    [(LLAMA, "model.safetensors", "safetensors"), ({}, "m-Q8_0.gguf", "gguf")],
)
def test_a_check_sees_the_model_and_can_stop_its_download(hub, publish, files, weights, kind):
    publish("o/r", files | {weights: None})
    hub.sizes[weights] = 2**20
    with pytest.raises(ModelError, match=f"not downloaded. o/r is 1048576 bytes of {kind}"):
        find_model("o/r", check=refuse)
    assert sorted(hub.downloads) == sorted(files)
    hub.sizes.clear()
    assert find_model("o/r") == find_model("o/r", check=refuse)


def test_what_the_disk_cannot_hold_is_not_begun(hub, publish, tmp_path):
    publish("o/r", ggufs("Q8_0"))
    hub.sizes["m-Q8_0.gguf"] = shutil.disk_usage(tmp_path).total + 1
    with pytest.raises(NoSuchModelError, match=r"it takes .*B free\. Free some space"):
        find_model("o/r")
    assert hub.downloads == []


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        RuntimeError(f"Data processing error: IO Error: {os.strerror(errno.ENOSPC)} (os error 28)"),
    ],
)
def test_a_disk_that_fills_meanwhile_is_named(publish, monkeypatch, error):
    def fail(*_, **__):
        raise error

    publish("o/r", ggufs("Q8_0"))
    monkeypatch.setattr("huggingface_hub.file_download.http_get", fail)
    with pytest.raises(NoSuchModelError, match=r"o/r: No space left on device\. Free some space"):
        find_model("o/r")


def test_a_cache_that_cannot_be_written_is_named(hub, publish):
    publish("o/r", ggufs("Q8_0"))
    Path(hub.environment["HF_HOME"]).touch()
    with pytest.raises(NoSuchModelError, match=r"huggingface.* cannot be written.*Set HF_HOME"):
        find_model("o/r")


@pytest.mark.parametrize("request_kind", ["tree", "revision", "resolve"])
@pytest.mark.parametrize(
    ("status", "headers", "message"),
    [
        (401, {"X-Error-Message": "Invalid credentials in Authorization header"}, "Renew HF_TOKEN"),
        (401, {"X-Error-Code": "GatedRepo"}, "it is gated.*then set HF_TOKEN"),
        (403, {"X-Error-Code": "GatedRepo"}, "your account has no access yet"),
        (403, {"X-Error-Message": SCOPE}, f"403 .{SCOPE}.*your token's settings"),
        (404, {}, "404.*Check the spelling"),
        (429, {}, "429.*rate limit. Wait"),
        (503, {}, "503 .Service Unavailable.. Wait"),
    ],
)
def test_each_refusal_has_its_own_cure(hub, publish, request_kind, status, headers, message):
    publish("o/r", ggufs("Q8_0"))
    hub.refusals[request_kind] = status, headers
    with pytest.raises(NoSuchModelError, match=f"^Cannot download o/r: .*{message}[^\n]*$"):
        find_model("o/r")


@pytest.mark.parametrize(
    ("name", "message"), [("o/r@v9", "no such branch"), ("o/a--b", "can have that name")]
)
def test_a_wrong_name_is_not_blamed_on_the_connection(publish, name, message):
    publish("o/r", ggufs("Q8_0"))
    with pytest.raises(NoSuchModelError, match=message):
        find_model(name)


def test_a_hub_that_is_out_of_reach_is_named(hub, publish):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(NoSuchModelError, match=r"Connection refused\. Check the connection"):
        find_model("o/r")


def test_all_the_external_data_that_a_graph_names_is_fetched(publish):
    files = {"onnx/model.onnx": "\n\blocation\x12\x05Const", "onnx/Const": "1", "onnx/other": "2"}
    publish("owner/m", LLAMA | {"config.json": '{"model_type": "bert"}'} | files)
    folder = find_model("owner/m").path.parent
    assert sorted(path.name for path in folder.iterdir()) == ["Const", "model.onnx"]

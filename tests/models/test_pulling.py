"""`pull`, against a registry and a hub on the loopback interface."""

import errno
import hashlib
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stoker.catalog import find_model
from stoker.catalog.listing import list_hub_cache, list_ollama
from stoker.catalog.pulling import pull
from stoker.core.errors import ModelError, NoSuchModelError
from tests.support.adapters import write_adapter
from tests.support.registry import digest_of
from tests.support.server import wait_until

STORE = Path("data/models")
EITHER = pytest.mark.parametrize("name", ["small", "o/r:Q8_0"])


@pytest.fixture(autouse=True)
def _eager(machine, monkeypatch):
    monkeypatch.setattr("stoker.catalog.blobs._REPORT_SECONDS", 0.0)
    monkeypatch.setattr("stoker.catalog.blobs._PAUSES_SECONDS", (0, 0))


@pytest.fixture
def weights(hub, registry, gguf_file, tmp_path):
    """Published as `small` in the registry and as `o/r:Q8_0` on the hub."""
    data = gguf_file.read_bytes() + bytes(2**20)
    registry.publish("small:latest", model=data, system=b"Be brief.")
    (folder := tmp_path / "published").mkdir()
    (folder / "m-Q8_0.gguf").write_bytes(data)
    hub.repositories["o/r"] = folder
    return data


@pytest.fixture
def cdn(name, hub, registry):
    return hub.cdn if "/" in name else registry.cdn


def pulled(name, report=lambda _: None, store=STORE, **options):
    return pull(name, store=store.absolute(), report=report, **options)


def interrupt(name, error=RuntimeError):
    """Returns how far it had got."""

    def report(file):
        if 0 < file.completed < file.total > 1000:
            raise error(file.completed)

    with pytest.raises(error) as raised:
        pulled(name, report)
    assert raised.type is error
    return raised.value.args[0]


def blobs(store=STORE):
    return {path.read_bytes() for path in store.glob("blobs/*")}


def contents(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def test_a_model_comes_whole_with_its_manifest_as_it_was_sent(registry, weights, capfd):
    manifest = registry.publish("team/m:v1", model=weights, system=b"Hi", license=b"")
    source = pulled("ollama:team/m:v1")
    sent = json.dumps(manifest).encode()
    assert (STORE / "manifests/registry.ollama.ai/team/m/v1").read_bytes() == sent
    assert (source.id, source.owner, source.modelfile.system) == ("ollama:team/m:v1", "team", "Hi")
    assert source.modelfile.digest == hashlib.sha256(sent).hexdigest()
    assert source.path.name == digest_of(weights).replace(":", "-")
    assert source == find_model("ollama:team/m:v1", store=STORE.absolute())
    assert capfd.readouterr() == ("", "")


@EITHER
def test_progress_rises_from_nothing_to_the_whole_and_nothing_is_printed(name, weights, capfd):
    reports = []
    assert pulled(name, reports.append).path.read_bytes() == weights
    ours = [each for each in reports if each.digest == digest_of(weights)]
    steps = [each.completed for each in ours]
    assert {each.total for each in ours} == {len(weights)}
    assert (steps[0], steps[-1], steps) == (0, len(weights), sorted(steps))
    assert len(set(steps)) > 2
    assert capfd.readouterr() == ("", "")


@EITHER
@pytest.mark.parametrize("error", [RuntimeError, ConnectionError])
def test_a_report_stops_it_and_the_next_goes_on_from_there(name, cdn, weights, error):
    left = interrupt(name, error)
    assert not list_ollama(STORE) | list_hub_cache()
    reports = []
    assert pulled(name, reports.append).path.read_bytes() == weights
    assert (cdn.starts(weights), reports[0].completed) == ([0, left], left)
    assert not list(Path().rglob("*.incomplete"))


def test_serve_finishes_what_pull_began(hub, weights):
    left = interrupt("o/r:Q8_0")
    assert find_model("o/r:Q8_0").path.read_bytes() == weights
    assert hub.cdn.starts(weights) == [0, left]


@EITHER
def test_a_connection_that_keeps_breaking_is_taken_up_again(name, cdn, weights):
    cdn.most_bytes = step = len(weights) // 4
    assert pulled(name).path.read_bytes() == weights
    assert cdn.starts(weights) == list(range(0, len(weights), step))


def test_a_large_file_is_asked_for_in_pieces(registry, weights, monkeypatch):
    monkeypatch.setattr("stoker.catalog.blobs._RANGE_BYTES", 2**19)
    assert pulled("small").path.read_bytes() == weights
    assert registry.cdn.starts(weights) == list(range(0, len(weights), 2**19))


@EITHER
def test_one_that_brings_nothing_is_given_up(name, cdn, weights):
    cdn.most_bytes = 0
    with pytest.raises(NoSuchModelError, match="Check the connection") as raised:
        pulled(name)
    assert "secret" not in str(raised.value)


def test_a_server_that_ignores_ranges_is_read_from_the_start(registry, weights):
    interrupt("small")
    registry.cdn.takes_ranges = False
    assert pulled("small").path.read_bytes() == weights
    assert len(registry.cdn.starts(weights)) == 2


@pytest.mark.parametrize("junk", [b"junk", bytes(2**23)], ids=["short", "long"])
def test_a_damaged_partial_file_is_fetched_anew(weights, junk):
    interrupt("small")
    next(STORE.glob("blobs/*.incomplete")).write_bytes(junk)
    assert pulled("small").path.read_bytes() == weights


def test_a_wrong_digest_leaves_neither_blob_nor_model(registry, weights):
    registry.blobs[digest_of(weights)] = weights[:-1] + b"!"
    with pytest.raises(NoSuchModelError, match="wrong digest"):
        pulled("small")
    assert (blobs(), list_ollama(STORE)) == (set(), {})


@EITHER
def test_of_two_at_once_one_waits_and_can_be_stopped(name, cdn, weights):
    cdn.gate, seen = threading.Event(), [[], []]
    with ThreadPoolExecutor() as threads:
        both = [threads.submit(pulled, name, each.append) for each in seen]
        try:
            wait_until(lambda: all(each and each[-1].completed for each in seen))
            interrupt(name)
        finally:
            cdn.gate.set()
    assert [each.result().path.read_bytes() == weights for each in both] == [True, True]
    assert cdn.starts(weights) == [0]


def test_an_update_fetches_what_is_new_and_keeps_only_what_is_used(registry, weights):
    registry.publish("other:latest", model=weights, template=b"shared")
    registry.publish("small:latest", model=weights, template=b"shared", system=b"old")
    pulled("other"), pulled("Small")
    registry.publish("small:latest", model=weights, system=b"new")
    assert pulled("small").modelfile.system == "new"
    assert registry.cdn.starts(weights) == [0]
    assert blobs() & {b"shared", b"old", b"new"} == {b"shared", b"new"}
    assert (len(blobs()), len(list(STORE.glob("manifests/*/*/*/*")))) == (5, 2)


def test_until_an_update_is_whole_the_old_version_serves_and_no_other_pull_clears_it(
    registry, weights
):
    old = pulled("small")
    registry.publish("small:latest", system=b"new", model=weights + b"2")
    left = interrupt("small")
    registry.publish("other:latest", model=weights + b"3")
    pulled("other")
    assert find_model("small", store=STORE.absolute()) == old
    pulled("small")
    assert (registry.cdn.starts(weights + b"2"), registry.cdn.starts(b"new")) == ([0, left], [0])
    assert weights not in blobs()


@pytest.mark.parametrize("same_disk", [True, False])
def test_what_ollama_has_is_not_downloaded_unless_it_is_damaged(
    registry, weights, monkeypatch, same_disk
):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    theirs = pulled("small", store=Path("made")).path.name
    shutil.move("made", "ollama")
    Path("ollama/blobs", digest_of(b"Be brief.").replace(":", "-")).write_text("Be wrong.")
    if not same_disk:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    before = contents("ollama")
    source = pulled("small")
    assert (registry.cdn.starts(weights), source.modelfile.system) == ([0], "Be brief.")
    assert source.path.samefile(Path("ollama/blobs", theirs)) == same_disk
    assert contents("ollama") == before
    shutil.rmtree("ollama")
    assert source.path.read_bytes() == weights


def test_ollamas_store_is_never_pulled_into(registry, weights):
    with pytest.raises(NoSuchModelError, match="is Ollama's store"):
        pulled("small", store=Path("ollama"))
    assert not registry.requests


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda m: m.update(layers=None), "runs in Ollama's cloud"),
        (lambda m: m["layers"][0].update(mediaType="application/vnd.ollama.image.tensor"), "MLX"),
        (lambda m: m["layers"][0].update(size=2**60), r"it takes .* free\. Free some space"),
        (lambda m: m["layers"][0].update(digest="sha256:../../../x"), "no manifest"),
        (lambda m: m["config"].update(digest=m["config"]["digest"] + "\n"), "no manifest"),
        (lambda m: m.update(schemaVersion=3), "no manifest"),
        (lambda m: m.update(padding="a" * 2**23), "no manifest"),
    ],
)
def test_what_cannot_be_used_is_refused_by_its_manifest(registry, weights, change, phrase):
    change(registry.manifests["library/small:latest"])
    with pytest.raises(NoSuchModelError, match=f"^Cannot download small: .*{phrase}"):
        pulled("small")
    assert (len(registry.requests), contents("data")) == (1, {})


def test_a_check_sees_the_weights_size_and_can_stop_their_download(registry, weights):
    def refuse(source):
        raise ModelError(f"{source.id} is {source.size} bytes.")

    with pytest.raises(ModelError, match=f"not downloaded. small is {len(weights)} bytes"):
        pulled("small", check=refuse)
    assert not registry.cdn.requests
    assert pulled("small") == pulled("small", check=refuse)


def test_a_pull_that_brings_nothing_new_changes_nothing(registry, weights):
    manifest = pulled("small").modelfile.manifest
    os.utime(manifest, (1, 1))
    assert pulled("small").created == 1


@pytest.mark.parametrize(
    ("kind", "status", "phrase"),
    [
        ("manifests", 401, r"401 \(It says this\)\. It is private"),
        ("manifests", 404, "no such model or tag"),
        ("manifests", 412, "412 .*recent versions of Ollama"),
        ("manifests", 503, "503 .*Wait"),
        ("blobs", 404, "404 .*Wait"),
    ],
)
def test_each_refusal_of_the_registry_has_its_cure(registry, weights, kind, status, phrase):
    registry.refusals[kind] = status, "It says\x1b\n this."
    with pytest.raises(NoSuchModelError, match=phrase):
        pulled("small")


def test_a_registry_that_is_no_url_is_not_dialled(monkeypatch):
    monkeypatch.setenv("OLLAMA_REGISTRY_ENDPOINT", "none")
    with pytest.raises(NoSuchModelError, match="OLLAMA_REGISTRY_ENDPOINT is not a URL"):
        pulled("small")


def test_a_store_that_cannot_be_written_is_named(weights):
    Path("data").touch()
    with pytest.raises(NoSuchModelError, match=r"cannot be written.*--data-dir"):
        pulled("small")


def test_owner_and_repo_mean_the_hub_and_the_error_names_the_other_way(registry, weights):
    registry.publish("team/m:v1", model=weights)
    with pytest.raises(NoSuchModelError, match="run `stoker pull ollama:team/m:v1`"):
        pulled("team/m:v1")
    assert not registry.requests


def test_the_hubs_file_is_not_fetched_if_ollama_has_it(hub, weights):
    pulled("small", store=Path("made"))
    shutil.move("made", "ollama")
    Path("ollama/manifests/hf.co/o/r").mkdir(parents=True)
    next(Path("ollama").rglob("latest")).rename("ollama/manifests/hf.co/o/r/Q8_0")
    assert (bool(pulled("hf.co/o/r:Q8_0").modelfile), hub.requests) == (True, [])
    assert not pulled("o/r:Q8_0").modelfile


def test_the_hubs_token_opens_a_file_and_is_kept_from_the_cdn(hub, weights, monkeypatch):
    hub.refusals["resolve"] = 401, {"X-Error-Code": "GatedRepo"}
    with pytest.raises(NoSuchModelError, match=r"it is gated.*set HF_TOKEN\.$"):
        pulled("o/r")
    hub.refusals.clear()
    hub.tokens.clear()
    monkeypatch.setenv("HF_TOKEN", "hf_mock")
    pulled("o/r")
    assert hub.tokens == {"Bearer hf_mock"}
    assert [headers["Authorization"] for _, headers in hub.cdn.requests] == [None]


def test_a_cache_without_links_keeps_one_copy(weights, monkeypatch):
    monkeypatch.setattr("huggingface_hub.file_download.are_symlinks_supported", lambda _: False)
    path = pulled("o/r").path
    assert (path.read_bytes(), blobs(path.parents[2])) == (weights, set())


def test_an_adapter_brings_its_base(hub, weights, tmp_path):
    hub.repositories["o/lora"] = write_adapter(tmp_path / "lora", "o/r")
    assert pulled("o/lora").adapter
    assert "o/r:Q8_0" in list_hub_cache()


@pytest.mark.parametrize("name", ["small", "o/r"])
def test_a_name_is_never_a_path(name, weights, gguf_file):
    Path(name).mkdir(parents=True)
    shutil.copy(gguf_file, name)
    assert pulled(name).path.read_bytes() == weights
    with pytest.raises(NoSuchModelError, match="not a name that can be downloaded"):
        pulled(str(gguf_file))


WORDS = [
    "small",
    "ollama:",
    "registry.ollama.ai",
    "hf.co",
    "library",
    "o/r",
    "..",
    "%2e",
    "a" * 300,
]


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*WORDS, *"/:@.\\?#\n\0é"]), max_size=6).map("".join))
@example("ollama:../../small")
@example("small:..")
def test_any_name_is_asked_of_our_own_hosts_or_refused(registry, weights, name):
    registry.requests.clear()
    with suppress(NoSuchModelError):
        assert pulled(name).path.resolve().is_relative_to(Path.cwd())
    for path in registry.requests:
        assert (path.count("/"), "/." in path, "%" in path) == (5, False, False)

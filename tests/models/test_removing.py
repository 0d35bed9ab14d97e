"""What `plan_removal` deletes, and what it leaves."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import scan_cache_dir
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from stoker.backends.weight_cache import cached_weights
from stoker.catalog.listing import list_hub_cache, list_ollama
from stoker.cli.remove import plan_removal
from stoker.cli.settings import Settings
from stoker.core.errors import InvalidRequestError, ModelError, ModelNotFoundError
from stoker.core.models import LoadOptions
from stoker.core.names import name_key
from tests.models.test_pulling import STORE, blobs, contents, interrupt, pulled
from tests.support.hub import commit_of
from tests.support.server import wait_until

CACHE = Path("huggingface/hub")
LLAMA = {"config.json": b'{"model_type": "llama"}', "tokenizer.json": b"{}"}


@pytest.fixture(autouse=True)
def _eager(machine, monkeypatch):
    monkeypatch.setattr("stoker.catalog.blobs._REPORT_SECONDS", 0.0)


@pytest.fixture
def gguf(gguf_file):
    """Makes a model that differs by its mark."""
    return lambda mark=b"": gguf_file.read_bytes() + bytes(2**20) + mark


@pytest.fixture
def publish(hub, tmp_path):
    def write(name, files):
        folder = hub.repositories[name] = tmp_path / "published" / name
        folder.mkdir(parents=True)
        for file, data in files.items():
            (folder / file).write_bytes(data)

    return write


def used():
    """The bytes on disk, with each file counted once."""
    paths = (path for top in ("data", "cache", "ollama", CACHE) for path in Path(top).rglob("*"))
    statuses = (path.stat() for path in paths if path.is_file() and path.suffix != ".refs")
    return sum({status.st_ino: status.st_size for status in statuses}.values())


def remove(name):
    before, removal = used(), plan_removal(name, Settings.load())
    assert used() == before
    removal.run()
    assert before - used() == removal.size
    return removal.size


def sound():
    listing = list_hub_cache() | list_ollama(STORE)
    assert not [each for each in listing.values() if isinstance(each, ModelError)]
    return list(listing)


@pytest.mark.parametrize("name", ["small", "SMALL:latest", "ollama:small:latest", "library/small"])
def test_a_blob_goes_with_the_last_model_that_uses_it(registry, gguf, name):
    registry.publish("small:latest", model=gguf(), system=b"own")
    registry.publish("team/small:v2", model=gguf())
    pulled("small"), pulled("ollama:team/small:v2")
    assert 0 < remove(name) < 2000
    assert (sound(), b"own" in blobs()) == (["ollama:team/small:v2"], False)
    assert remove("team/small:v2") > len(gguf())
    assert (used(), (STORE / "manifests").exists()) == (0, False)


def test_a_broken_model_can_go_and_a_broken_neighbour_keeps_its_blobs(registry, gguf):
    for name in "ab":
        registry.publish(f"{name}:latest", model=gguf(name.encode()))
        pulled(name)
    a, b = sorted(STORE.glob("manifests/*/*/*/*"))
    a.write_text("junk")
    b.write_text(b.read_text()[:-5])
    remove("a")
    assert blobs() & {gguf(b"a"), gguf(b"b")} == {gguf(b"b")}


def test_an_unfinished_download_goes_by_its_name_or_once_it_is_abandoned(registry, gguf):
    for name in ("named", "recent", "old"):
        registry.publish(f"{name}:latest", model=gguf(name.encode()))
        interrupt(name)
    os.utime(next(STORE.glob("pending/*/*/old/*")), (0, 0))
    remove("named")
    assert len(list(STORE.glob("blobs/*"))) == 1
    pulled("recent")
    assert registry.cdn.starts(gguf(b"recent"))[-1] > 0


@pytest.mark.parametrize("name", ["small", "o/r"])
def test_a_download_at_work_is_left_alone(hub, registry, publish, gguf, name):
    registry.publish("small:latest", model=gguf())
    publish("o/r", {"m.gguf": gguf()})
    gate = hub.cdn.gate = registry.cdn.gate = threading.Event()
    with ThreadPoolExecutor() as threads:
        download = threads.submit(pulled, name)
        try:
            wait_until(lambda: any(Path().rglob("*.incomplete")))
            with pytest.raises(InvalidRequestError, match="during a download"):
                remove(name)
        finally:
            gate.set()
    assert download.result().path.read_bytes() == gguf()


def test_ollamas_store_is_left_alone_even_as_the_data_folder(registry, gguf, monkeypatch):
    registry.publish("small:latest", model=gguf())
    pulled("small", store=Path("theirs/models"))
    Path("ollama").symlink_to("theirs/models")
    before = contents("theirs")
    pulled("small")
    assert remove("small") < 2000  # Its blobs were links to Ollama's.
    for data_dir in ("data", "theirs"):
        monkeypatch.setenv("STOKER_DATA_DIR", data_dir)
        with pytest.raises(InvalidRequestError, match="Run `ollama rm small:latest`"):
            remove("small")
    assert contents("theirs") == before


def test_a_folder_of_ones_own_is_left_alone_and_hides_no_download(registry, gguf):
    registry.publish("small:latest", model=gguf())
    pulled("small")
    (file := Path("models/small/m.gguf")).parent.mkdir(parents=True)
    file.write_bytes(gguf())
    for name in ("models/small", str(file), str(file.absolute()), "Small:latest"):
        with pytest.raises(InvalidRequestError, match=r"of your own.* Delete .*models/small"):
            remove(name)
    remove("ollama:small")
    assert (sound(), file.exists()) == ([], True)


@pytest.mark.parametrize(
    "name",
    ["", "gone", "..", "/", "o", "o/r:Q2_K", "o/r@v9", "o/*", "o/r:../../refs/main", "hf://", "\0"],
)
def test_a_name_that_means_nothing_here_deletes_nothing(publish, gguf, name):
    publish("o/r", {"m-Q8_0.gguf": gguf()})
    pulled("o/r")
    with pytest.raises(ModelNotFoundError):
        remove(name)


@pytest.mark.parametrize("spell", [str, name_key, "hf.co/{}".format])
@pytest.mark.parametrize("first", range(4))
def test_each_model_of_a_repository_goes_alone(publish, gguf, spell, first):
    quantised = {f"M-{each}.gguf": gguf(each.encode()) for each in ("Q4_K_M", "Q8_0")}
    publish("O/R", LLAMA | quantised | {"model.safetensors": b"weights"})
    publish("O/R@V2", quantised)
    names = ["O/R", "O/R:Q4_K_M", "O/R:Q8_0", "O/R:Q8_0@V2"]
    for name in names:
        pulled(name)
    for name in names[first:] + names[:first]:
        remove(spell(name))
        names.remove(name)
        assert sorted(sound()) == names
        assert not scan_cache_dir(CACHE).warnings
    assert not list(CACHE.glob("models--*"))


def test_a_bare_name_must_mean_one_quantisation(publish, gguf):
    publish("o/r", {"m-Q4_K_M.gguf": gguf(b"4"), "m-F16.gguf": gguf(b"16")})
    pulled("o/r:Q4_K_M"), pulled("o/r:F16")
    with pytest.raises(InvalidRequestError, match="Name any of o/r:F16, o/r:Q4_K_M"):
        remove("o/r")
    assert remove("o/r:fp16") == len(gguf(b"16"))
    remove("o/r")
    assert sound() == []


def test_a_commit_stays_while_another_branch_is_at_it(publish):
    publish("o/r", LLAMA | {"model.safetensors": b"weights"})
    pulled("o/r")
    for branch in ("v1", "v2"):
        (CACHE / "models--o--r/refs" / branch).write_text(commit_of("main"))
    remove("o/r@v1")
    assert sound() == ["o/r", "o/r@v2"]
    remove(f"o/r@{commit_of('main')}")
    assert sound() == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: shutil.rmtree(folder / "blobs"),
        lambda folder: shutil.rmtree(folder / "snapshots"),
        lambda folder: shutil.rmtree(folder / "refs"),
        lambda folder: (folder / "refs/main").write_text("lost"),
    ],
)
def test_a_damaged_repository_can_go(publish, gguf, damage):
    publish("o/r", {"m-Q8_0.gguf": gguf()})
    pulled("o/r")
    damage(CACHE / "models--o--r")
    while listed := list(list_hub_cache()):
        remove(listed[0])
    assert not list(CACHE.glob("models--*"))


def test_an_unfinished_download_from_the_hub_goes_and_its_neighbour_stays(publish, gguf):
    publish("o/r", {"m-Q4_K_M.gguf": gguf(b"4"), "m-Q8_0.gguf": gguf(b"8")})
    assert interrupt("o/r:Q8_0") == remove("o/r:Q8_0")
    pulled("o/r:Q4_K_M")
    (CACHE / "models--o--r/blobs" / ("a" * 64)).write_bytes(part := b"A part that had come whole")
    assert interrupt("o/r:Q8_0") + len(part) == remove("o/r:Q8_0")
    assert sound() == ["o/r:Q4_K_M"]


def test_a_link_out_of_the_cache_is_not_followed(publish):
    publish("o/r", LLAMA | {"model.safetensors": b"weights"})
    snapshot, own = pulled("o/r").path, Path("published/o/r").absolute()
    (CACHE / "models--o--linked").symlink_to(own)
    (snapshot / "folder").symlink_to(own)
    (snapshot / "file.json").symlink_to(own / "config.json")
    (CACHE / "models--o--r/refs/out").write_text(str(own))
    before = contents(own)
    remove("o/r@out")
    plan_removal("o/r", Settings.load()).run()
    with pytest.raises(InvalidRequestError, match="folder of your own"):
        remove("o/linked")
    assert (contents(own), snapshot.exists()) == (before, False)


def test_a_file_that_two_repositories_share_goes_with_the_second(publish, gguf):
    for name in ("o/a", "o/b"):
        publish(name, {"m.gguf": gguf()})
        blob = str(pulled(name).path.resolve())
        assert publish_blob_to_shared_store(
            blob_path=blob, xet_hash="a" * 64, cache_dir=CACHE, expected_size=len(gguf())
        )
    assert (remove("o/a") < 2000, sound()) == (True, ["o/b:m"])
    assert remove("o/b") > len(gguf())


def test_the_converted_weights_go_with_their_model_and_no_other(registry, publish, gguf):
    registry.publish("small:latest", model=gguf())
    registry.publish("twin:latest", model=gguf())
    publish("o/r", LLAMA | {"model.safetensors": b"weights", "m-Q8_0.gguf": gguf()})
    options, tensors = LoadOptions(Path("cache"), 1, 2**32), [("a", np.zeros(8, np.float32))]
    for name, kind in {"small": "a", "twin": "a", "o/r": "b", "o/r:Q8_0": "c"}.items():
        cached_weights(options, pulled(name).path, kind, kind, lambda: tensors, resident=False)
    for name, left in {"small": "abc", "twin": "bc", "o/r:Q8_0": "b", "o/r": ""}.items():
        remove(name)
        assert sorted(path.name[-1] for path in Path("cache").glob("weights/*/*")) == list(left)

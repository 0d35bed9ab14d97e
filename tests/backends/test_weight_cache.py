"""Which quantised weights the cache folder keeps."""

import gc
import subprocess
import sys

import numpy as np
import pytest

from stoker.backends import native, openvino
from stoker.backends.weight_cache import cached_weights
from tests.support.contract import load_options
from tests.support.models import write_tiny_model
from tests.support.server import Server

SIZE = 10_000
HOLDER = """
import pathlib, sys
from stoker.backends.weight_cache import cached_weights
from stoker.core.models import LoadOptions
options = LoadOptions(pathlib.Path(), 1, 0)
tensors = cached_weights(options, pathlib.Path("a"), "a", "int8.x", None, resident=True).tensors
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def use(tmp_path):
    """A model's weights are filled with the first letter of their fingerprint."""

    def load(fingerprint, folder=None, *, room=9, kind="int8.x"):
        options = load_options(tmp_path, weight_cache_bytes=int((room + 0.5) * SIZE))
        weights = [("w", np.full(SIZE, ord(fingerprint[0]), np.int8))]
        folder = tmp_path / (folder or fingerprint)
        file = cached_weights(options, folder, fingerprint, kind, lambda: weights, resident=True)
        np.testing.assert_array_equal(file.tensors["w"], weights[0][1])
        return file.tensors["w"]

    return load


def kept(cache):
    return "".join(sorted(chr(path.read_bytes()[0]) for path in cache.rglob("*.x")))


def test_the_least_recently_used_goes_first(use, tmp_path):
    for name in "abcad":
        use(name, room=3)
    assert kept(tmp_path) == "acd"
    use("c", room=1)
    assert kept(tmp_path) == "c"


def test_a_file_stays_while_any_of_its_tensors_lives(use, tmp_path):
    row = use("a")[:5]
    use("b", room=0)
    assert kept(tmp_path) == "ab"
    del row
    use("c", room=0)
    assert kept(tmp_path) == "c"


def test_a_file_stays_while_another_process_uses_it_and_not_once_that_is_killed(use, tmp_path):
    use("a")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], cwd=tmp_path, **pipes) as holder:
        assert holder.stdout.readline()
        use("b", folder="a", room=0)
        assert kept(tmp_path) == "ab"
        holder.kill()
    use("b", folder="a")
    assert kept(tmp_path) == "b"


def test_new_weights_replace_all_that_was_made_of_the_old_and_nothing_else(use, tmp_path):
    use("a", "model")
    use("a", "model", kind="other.x")
    use("z")
    assert kept(tmp_path) == "aaz"
    use("b", "model")
    assert kept(tmp_path) == "bz"


def test_a_model_that_was_moved_keeps_its_file(use, tmp_path):
    use("a", "here")
    use("a", "there")
    assert kept(tmp_path) == "a"


def test_a_file_that_is_being_written_is_spared(use, tmp_path):
    use("a")
    (partial := tmp_path / "weights" / "v3" / "tmp.partial").write_bytes(bytes(SIZE))
    use("b", room=0)
    assert partial.exists()


@pytest.mark.parametrize("package", [native, openvino], ids=["native", "openvino"])
def test_saving_a_model_again_does_not_grow_the_cache(package, tmp_path):
    for size in (128, 256):
        write_tiny_model(tmp_path / "model", "llama", intermediate_size=size)
        package.load_safetensors(tmp_path / "model", load_options(tmp_path / "cache"))
        gc.collect()
    assert len(list((tmp_path / "cache").rglob("*.*"))) == 1


def test_the_setting_reaches_a_worker(use, tmp_path, tiny_folder):
    use("a")
    flags = "--threads", 1, "--cache-dir", tmp_path, "--weight-cache-size", "2MB"
    with Server(tmp_path / "server", tiny_folder, *flags) as server:
        server.ask("/v1/completions", prompt="a", max_tokens=1)
    assert [path.suffix for path in (tmp_path / "weights").rglob("*.*")] == [".native"]

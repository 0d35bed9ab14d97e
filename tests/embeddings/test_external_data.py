"""ONNX models whose tensors are in files beside the graph, as those over 2 GB have them."""

import errno
import shutil

import numpy as np
import pytest

from stoker.backends import load_encoder
from stoker.catalog import find_model
from stoker.core.encoder import Text
from stoker.core.errors import ModelError
from stoker.core.models import LoadOptions

TABLE = np.arange(2**21, dtype=np.float32).reshape(-1, 4)
"""So large that OpenVINO puts off reading it."""
FLOAT, INT64, EXTERNAL = 1, 7, 1


def message(*fields):
    """Protobuf's encoding of (field number, value) pairs."""

    def varint(number):
        return (
            bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)
        )

    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(data)) + data
    return encoded


def lookup_graph(location):
    """A token's state is its row of TABLE. The field numbers are those of onnx.proto."""

    def port(name, kind, *axes):
        shape = message(*((1, message((2, axis))) for axis in axes))
        return message((1, name), (2, message((1, message((1, kind), (2, shape))))))

    place = message((1, "location"), (2, location))
    table = message((1, len(TABLE)), (1, 4), (2, FLOAT), (8, "table"), (13, place), (14, EXTERNAL))
    graph = message(
        (1, message((1, "table"), (1, "input_ids"), (2, "states"), (4, "Gather"))),
        (5, table),
        *((11, port(name, INT64, "texts", "tokens")) for name in ("input_ids", "attention_mask")),
        (12, port("states", FLOAT, "texts", "tokens", "width")),
    )
    return message((1, 8), (7, graph), (8, message((2, 14))))


def write_snapshot(home, location):
    """As the hub's cache has it: each file is a link to a blob."""
    files = {"config.json": b'{"model_type": "bert"}', "vocab.txt": b"[UNK]"}
    files |= {"onnx/model.onnx": lookup_graph(location), f"onnx/{location}": TABLE.tobytes()}
    (home / "blobs").mkdir()
    for number, (name, content) in enumerate(files.items()):
        (home / "blobs" / str(number)).write_bytes(content)
        (home / "snapshot" / name).parent.mkdir(parents=True, exist_ok=True)
        (home / "snapshot" / name).symlink_to(home / "blobs" / str(number))
    return home / "snapshot"


def assert_runs(folder, cache):
    source = find_model(str(folder))
    encoder = load_encoder(source, LoadOptions(cache, threads=1, memory=2**32, precision="full"))
    assert encoder.encode([Text(np.array([1, 4]))])[0] == pytest.approx(TABLE[[1, 4]].mean(0))
    assert source.size == source.path.stat().st_size + TABLE.nbytes
    assert not list(cache.glob("*"))


@pytest.mark.parametrize("location", ["model.onnx_data", "tensors/" + "long" * 40])
def test_it_loads_through_links_and_without(tmp_path, location):
    snapshot = write_snapshot(tmp_path, location)
    assert_runs(snapshot, tmp_path / "cache")
    assert_runs(shutil.copytree(snapshot, tmp_path / "copy"), tmp_path / "cache")


def test_it_loads_when_the_cache_folder_is_on_another_disk(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr("os.link", refuse)
    assert_runs(write_snapshot(tmp_path, "model.onnx_data"), tmp_path / "cache")


def test_data_that_is_missing_is_named(tmp_path):
    snapshot = write_snapshot(tmp_path, "weights.bin")
    (snapshot / "onnx" / "weights.bin").unlink()
    with pytest.raises(ModelError, match=r"weights\.bin is missing"):
        find_model(str(snapshot))


def test_a_graph_cannot_name_files_outside_its_folder(tmp_path):
    with pytest.raises(ModelError, match="outside its folder"):
        find_model(str(write_snapshot(tmp_path, "../other")))

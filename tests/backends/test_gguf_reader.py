"""A GGUF file that is cut short or lies is refused with the cause, before any kernel sees it."""

import struct

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.backends.native import load_gguf
from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.formats.ggml_types import GGML_TYPES
from stoker.formats.gguf import read_gguf
from stoker.formats.gguf_data import dequantise, read_rows
from stoker.models.architectures import GGUF_FAMILIES
from tests.support.contract import alone, load_options
from tests.support.gguf import Blocks, read_back, write_gguf, write_tiny_gguf

UP = "blk.0.ffn_up.weight"
FIELDS = {"dimensions": (0, "I"), "row": (4, "Q"), "rows": (12, "Q"), "type": (20, "I")}
FIELDS["offset"] = (24, "Q")
"""Where each lies after a matrix's name, and its layout."""


@pytest.fixture(scope="module")
def floats(tmp_path_factory):
    """The keys and tensors of a Llama. It has no vocabulary, so all of its header matters."""
    path = tmp_path_factory.mktemp("gguf") / "tiny.gguf"
    write_tiny_gguf(path, vocabulary=512)
    metadata, tensors = read_back(path)
    metadata = {key: value for key, value in metadata.items() if "tokenizer" not in key}
    metadata |= {"llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": 2.0}
    return metadata, tensors | {"rope_freqs.weight": np.ones(8, np.float32)}


@pytest.fixture
def path(tmp_path, floats):
    write_gguf(tmp_path / "tiny.gguf", *floats, quantised=True)
    return tmp_path / "tiny.gguf"


def load(path):
    return load_gguf(path, load_options(path.parent, threads=1, precision="full"))


def falsify(path, field, change):
    data, (place, layout) = bytearray(path.read_bytes()), FIELDS[field]
    place += data.index(UP.encode()) + len(UP)
    struct.pack_into(f"<{layout}", data, place, change(*struct.unpack_from(layout, data, place)))
    path.write_bytes(data)


@pytest.mark.parametrize("name", GGML_TYPES)
def test_each_type_is_read_as_the_gguf_package_reads_it(tmp_path, name):
    kind, ours = gguf.GGMLQuantizationType[name], GGML_TYPES[name]
    assert (ours.number, ours.block_weights, ours.block_bytes) == (
        kind,
        *gguf.GGML_QUANT_SIZES[kind],
    )
    # Bytes this small make no scale infinite.
    shape = gguf.quant_shape_to_byte_shape((5, 512), kind)
    rows = np.random.default_rng(0).integers(64, size=shape, dtype=np.uint8)
    tensors = {"first": np.ones(3, np.float32), "blocks": Blocks(rows, name)}
    write_gguf(tmp_path / "m.gguf", {}, tensors)
    tensor = read_gguf(tmp_path / "m.gguf").tensors["blocks"]
    assert (tensor.shape, tensor.type, tensor.size) == ((5, 512), name, rows.size)
    found = dequantise(read_rows(tensor, slice(1, 4)), name).astype(np.float32)
    np.testing.assert_array_equal(found, gguf.dequantize(rows, kind)[1:4])


@pytest.mark.parametrize(
    ("field", "change", "cause"),
    [
        ("offset", lambda old: old + 1, "no multiple of 32"),
        ("offset", lambda old: old - 32, "overlaps"),
        ("offset", lambda _: 2**62, "a gap of"),
        ("rows", lambda _: 0, r"impossible shape \[0, 64\]"),
        ("rows", lambda _: 2**63, "impossible shape"),
        ("rows", lambda old: old + 1, "overlaps"),
        ("rows", lambda old: old - 1, "a gap of"),
        ("row", lambda _: 48, "blocks of 32"),
        ("dimensions", lambda _: 5, "5 dimensions"),
        ("type", lambda _: GGML_TYPES["F32"].number, "overlaps"),
        ("type", lambda _: GGML_TYPES["Q4_0"].number, "a gap of"),
        ("type", lambda _: GGML_TYPES["Q4_K"].number, "blocks of 256"),
        ("type", lambda _: 2**31, "impossible type"),
    ],
)
def test_a_lie_about_a_tensor_is_named(path, field, change, cause):
    falsify(path, field, change)
    with pytest.raises(ModelError, match=rf"tiny\.gguf is damaged: .*{cause}"):
        read_gguf(path)


def test_a_type_from_a_newer_ggml_is_no_damage(path):
    falsify(path, "type", lambda _: 99)
    assert read_gguf(path).tensors[UP].type == "ggml type 99"
    with pytest.raises(UnsupportedModelError, match=f"{UP} is stored as ggml type 99"):
        load(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"blk.1.ffn_up", b"blk.0.ffn_up"), (b"general.architectur_", b"general.architecture")],
)
def test_a_name_that_comes_twice_is_refused(tmp_path, floats, old, new):
    metadata, tensors = floats
    write_gguf(path := tmp_path / "m.gguf", metadata | {"general.architectur_": 1}, tensors)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ModelError, match=f"holds '{new.decode()}.*' twice"):
        read_gguf(path)


@pytest.mark.parametrize("alignment", [0, 24, "32"])
def test_an_impossible_alignment_is_refused(tmp_path, alignment):
    write_gguf(tmp_path / "m.gguf", {"general.alignment": alignment})
    with pytest.raises(ModelError, match="power of two"):
        read_gguf(tmp_path / "m.gguf")


def test_parts_that_do_not_belong_together_are_refused(tmp_path, floats):
    write_gguf(tmp_path / "m.gguf", *floats, tensors_per_part=8)
    first, second, third = sorted(tmp_path.iterdir())
    sound = {part: part.read_bytes() for part in (second, third)}
    second.write_bytes(sound[third])
    with pytest.raises(ModelError, match="twice"):
        read_gguf(first)
    third.write_bytes(sound[second])
    with pytest.raises(ModelError, match=r"00002-of-00003\.gguf .* split\.no is 2, not 1"):
        read_gguf(first)
    metadata, tensors = floats
    write_gguf(tmp_path / "m.gguf", metadata, dict(list(tensors.items())[:-1]), tensors_per_part=8)
    third.write_bytes(sound[third])
    with pytest.raises(ModelError, match=r"split\.tensors\.count is 21, not 22"):
        read_gguf(first)


def test_a_file_that_shrinks_once_it_is_open_is_refused(path):
    tensor = read_gguf(path).tensors[UP]
    path.write_bytes(path.read_bytes()[: tensor.offset + 10])
    with pytest.raises(ModelError, match="cut short"):
        read_rows(tensor)


def runs_or_is_refused(path):
    try:
        backend = load(path)
    except ModelError:
        return
    assert alone(backend, [1, 2, 3]).shape == (3, backend.limits.vocabulary)


def test_no_damage_to_the_header_raises_anything_but_a_model_error(path):
    sound = path.read_bytes()
    header = min(tensor.offset for tensor in read_gguf(path).tensors.values())
    numbers = st.sampled_from([0, 1, 2, 8, 9, 30, 2**31, 2**32 - 1]).map(struct.Struct("<I").pack)
    edits = st.tuples(st.integers(0, header), st.binary(min_size=1, max_size=8) | numbers)

    @settings(max_examples=400)
    @given(st.lists(edits, min_size=1, max_size=2), st.none() | st.integers(0, len(sound)))
    def check(changes, length):
        data = bytearray(sound)
        for place, new in changes:
            data[place : place + len(new)] = new
        path.write_bytes(data[:length])
        runs_or_is_refused(path)

    check()


@pytest.mark.parametrize(
    "architecture", ["llama", "granite", "gemma2", "gemma3", "phi3", "mistral3"]
)
def test_no_value_of_a_key_raises_anything_but_a_model_error(tmp_path, floats, architecture):
    metadata, tensors = floats
    metadata = {key.replace("llama", architecture): value for key, value in metadata.items()}
    metadata |= {"general.architecture": architecture, "granite.logit_scale": 2.0}
    fields = GGUF_FAMILIES[architecture].config.model_fields
    keys = st.sampled_from(
        [f"{architecture}.{each.alias or name}" for name, each in fields.items()]
    )
    odd = [None, 0, 1, 3, 2**14, 2**32 - 1, -1.0, 1e-45, 3e38, np.nan, True, "none", [4, 4], [0.5]]

    @settings(max_examples=60)
    @given(st.dictionaries(keys, st.sampled_from(odd), min_size=1, max_size=2))
    def check(changes):
        write_gguf(tmp_path / "m.gguf", metadata | changes, tensors)
        runs_or_is_refused(tmp_path / "m.gguf")

    check()

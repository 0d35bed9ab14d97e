"""Towers from llama.cpp's own converter, and in Ollama's layouts, against their safetensors."""

import json
import logging
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

from stoker.catalog import find_model
from stoker.core.errors import ModelError
from stoker.models.vision.gguf import open_mmproj
from stoker.models.vision.opening import open_vision
from tests.support.gguf import write_gguf
from tests.support.mmproj import convert_tiny_vision_models
from tests.support.ollama_layouts import with_tower
from tests.support.vision import FAMILIES, Prompt, blotches, load_vision_model

PICTURES = [blotches(100, 60, seed=1), blotches(30, 75, seed=2)]
PIXELS = {"clip.vision.image_min_pixels": 32**2, "clip.vision.image_max_pixels": 128**2}
"""The tiny Qwens'. llama.cpp's converter stores none, and Ollama's does."""
ONES = np.ones(72, np.float32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("converted")


@pytest.fixture(scope="module", autouse=True)
def read(folder):
    return convert_tiny_vision_models(folder).get


@pytest.fixture(scope="module")
def edit(folder, read, tmp_path_factory):
    """Writes a family's mmproj anew, beside a link to its model. None drops a key or a tensor."""

    def write(family, keys=None, tensors=None):
        place, (metadata, stored) = tmp_path_factory.mktemp("edited"), read(f"mmproj-{family}")
        kept = {name: each for name, each in (stored | (tensors or {})).items() if each is not None}
        write_gguf(place / "mmproj-m.gguf", metadata | (keys or {}), kept)
        (place / "m.gguf").symlink_to(folder / f"{family}.gguf")
        return place / "m.gguf"

    return write


@pytest.fixture(scope="module")
def reference(folder, read):
    @cache
    def compute(family):
        import transformers

        model = transformers.AutoModelForImageTextToText.from_pretrained(
            folder / family, attn_implementation="eager"
        )
        if family == "gemma3":  # The converter always rounds this one to F16.
            projection = model.model.multi_modal_projector.mm_input_projection_weight
            projection.data = projection.data.half().float()
        prompt = Prompt(folder / family, PICTURES)
        # The converter cuts Gemma's embedding to the length of the vocabulary.
        vocabulary = len(read(family)[1]["token_embd.weight"])
        return prompt, prompt.reference_logits(model)[:, :vocabulary]

    return compute


def opened(path):
    return open_vision(find_model(str(path)))


def assert_same_tensors(found, expected, tolerance=0.0):
    assert found.shapes == expected.shapes
    for name in expected.shapes:
        values = expected.read(name)
        atol = tolerance * np.abs(values).max()
        np.testing.assert_allclose(found.read(name), values, atol=atol, rtol=0, err_msg=name)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_description_and_tensors_are_those_of_the_safetensors(folder, family):
    (vision, tensors), expected = opened(folder / f"{family}.gguf"), opened(folder / family)
    if family.startswith("qwen"):  # It has the published models' limits.
        assert (vision.tiler.least_pixels, vision.tiler.most_pixels) == (256**2, 4096**2)
        tiler = replace(vision.tiler, least_pixels=32**2, most_pixels=128**2)
        vision = replace(vision, tiler=tiler)
    assert vision == expected.vision
    assert_same_tensors(tensors, expected.tensors, 2**-11 if family == "gemma3" else 0)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_are_those_of_transformers(edit, reference, family):
    prompt, expected = reference(family)
    backend = load_vision_model(edit(family, PIXELS), precision="full")
    np.testing.assert_allclose(prompt.logits(backend), expected, atol=2e-4)


@pytest.mark.parametrize("family", ["gemma3", "qwen3_vl", "qwen3_5"])
def test_ollamas_one_file_gives_them_too(folder, read, reference, tmp_path, family):
    config = json.loads((folder / family / "config.json").read_text())
    metadata, tensors = with_tower(
        *read(family), config, load_file(folder / family / "model.safetensors")
    )
    if family == "gemma3":
        name = "mm.mm_input_projection.weight"
        tensors[name] = tensors[name].astype(np.float16)
    write_gguf(blob := tmp_path / f"sha256-{'0' * 64}", metadata, tensors)
    assert opened(blob).vision == opened(folder / family).vision
    prompt, expected = reference(family)
    found = prompt.logits(load_vision_model(blob, precision="full"))
    np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize(("kind", "tolerance"), [("f16", 2**-11), ("bf16", 2**-8), ("q8_0", 2**-7)])
def test_narrower_types_differ_by_their_rounding(folder, kind, tolerance):
    found = open_mmproj(folder / f"{kind}.gguf", folder / "idefics3.gguf").tensors
    assert_same_tensors(found, expected := opened(folder / "idefics3").tensors, tolerance)
    name = "projectors.0.out_proj.weight"
    assert not np.array_equal(found.read(name), expected.read(name))


@pytest.mark.parametrize("family", ["idefics3", "gemma3"])
def test_an_earlier_file_has_its_mlps_names_swapped_and_fewer_keys(folder, read, edit, family):
    swapped = {
        name.replace(old, new): each
        for name, each in read(f"mmproj-{family}")[1].items()
        for old, new in (("ffn_up", "ffn_down"), ("ffn_down", "ffn_up"))
        if old in name
    }
    absent = dict.fromkeys(["clip.vision.preproc_image_size", "clip.use_gelu"])
    found, expected = opened(edit(family, absent, swapped)), opened(folder / f"{family}.gguf")
    assert_same_tensors(found.tensors, expected.tensors)
    assert found.vision.tower == expected.vision.tower
    assert family == "gemma3" or found.vision.tiler.longest_edge == 4 * 32


def test_the_keys_of_a_file_with_an_audio_encoder_and_silu_are_read(edit):
    keys = {"clip.projector_type": None, "clip.vision.projector_type": "gemma3"}
    keys |= {"clip.use_gelu": None, "clip.use_silu": True}
    assert (
        opened(edit("gemma3", keys, {"a.post_ln.weight": ONES})).vision.tower.activation == "silu"
    )


@pytest.mark.parametrize(
    ("family", "keys", "tensors", "cause"),
    [
        ("gemma3", {"clip.projector_type": "pixtral"}, {}, "type 'pixtral'.* gemma3"),
        ("gemma3", {"clip.projector_type": None}, {}, "no projector type for images"),
        ("gemma3", {"general.architecture": "llama"}, {}, "is not an mmproj file"),
        ("gemma3", {"clip.vision.patch_size": None}, {}, "vision.patch_size is missing"),
        ("gemma3", {"clip.vision.attention.head_count": 5}, {}, "is damaged: .* heads"),
        ("gemma3", {}, {"v.pre_ln.weight": ONES}, "'v.pre_ln.weight', which is not"),
        ("gemma3", {}, {"v.post_ln.bias": None}, "lack the vision tower's v.post_ln.bias"),
        ("gemma3", {}, {"v.post_ln.bias": ONES[:8]}, r"the shape \[8\]"),
        ("qwen3_5", {}, {"mm.2.weight": np.ones((96, 288), "f4")}, "96 wide, .* 64"),
        ("qwen3_5", {}, {"v.patch_embd.weight.1": None}, "lack .* v.patch_embd.weight.1"),
    ],
)
def test_a_tower_that_cannot_be_used_is_refused_by_name(edit, family, keys, tensors, cause):
    with pytest.raises(ModelError, match=cause):
        open_mmproj((path := edit(family, keys, tensors)).with_name("mmproj-m.gguf"), path)


@pytest.mark.parametrize(
    ("family", "model", "cause"),
    [
        ("gemma3", "idefics3", "it is for the gemma3 family"),
        ("qwen3_vl", "qwen3_5", "it has 2 DeepStack layers, and the model takes 0"),
    ],
)
def test_with_another_models_projector_it_serves_text(
    folder, tmp_path, caplog, family, model, cause
):
    (tmp_path / "m.gguf").hardlink_to(folder / f"{model}.gguf")
    (tmp_path / "mmproj-m.gguf").symlink_to(folder / f"mmproj-{family}.gguf")
    with caplog.at_level(logging.WARNING, "stoker"):
        assert not load_vision_model(tmp_path / "m.gguf").limits.reads_images
    assert f"mmproj-m.gguf does not belong to m.gguf: {cause}" in caplog.text


def test_smollm2_is_told_from_smolvlm_by_its_vocabulary(folder, read, tmp_path):
    metadata, tensors = read("idefics3")
    tokens = [each.replace("<fake_token", "<other") for each in metadata["tokenizer.ggml.tokens"]]
    write_gguf(tmp_path / "m.gguf", metadata | {"tokenizer.ggml.tokens": tokens}, tensors)
    (tmp_path / "mmproj-F16.gguf").symlink_to(folder / "mmproj-idefics3.gguf")
    assert opened(tmp_path / "m.gguf") is None


@settings(max_examples=25, derandomize=True, deadline=None)
@given(family=st.sampled_from(FAMILIES), data=st.data())
def test_any_value_of_a_key_gives_a_tower_or_a_model_error(read, edit, family, data):
    keys = [key for key in read(f"mmproj-{family}")[0] if key.startswith("clip.")]
    values = st.sampled_from([None, 0, 1, 7, 2**31, 0.5, float("nan"), "a", [1], [0.5] * 4, True])
    path = edit(family, {data.draw(st.sampled_from(keys)): data.draw(values)})
    with suppress(ModelError):
        tensors = open_mmproj(path.with_name("mmproj-m.gguf"), path).tensors
        assert {name: tensors.read(name).shape for name in tensors.shapes} == tensors.shapes

"""Vision towers on the kernels, and their tiles in a decoder, against transformers."""

import json
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

from stoker.backends.native.vision import tower
from stoker.catalog import find_model
from stoker.core.engine import EngineRequest
from stoker.core.errors import ModelError
from stoker.core.images import ImageFile, Tile
from stoker.core.models import EngineOptions
from stoker.core.sampling import Sampling
from stoker.engine.engine import Engine
from stoker.formats.vision_config import ProcessorConfig
from stoker.models.architectures import describe
from stoker.models.vision.families import describe_vision
from stoker.models.vision.opening import open_vision
from stoker.models.vision.tiling import ScalingTiler
from stoker.runtime.sight import find_sight
from stoker.tokenizer import load_tokenizer
from tests.support.adapters import factors, write_adapter
from tests.support.contract import mean_kl
from tests.support.reference import reference_dir
from tests.support.vision import (
    FAMILIES,
    Prompt,
    blotches,
    load_vision_model,
    shape,
    sign,
    smolvlm_folder,
    write_tiny_vision_model,
)

PICTURES = [blotches(100, 60, seed=1), blotches(30, 75, seed=2)]
EDGES = st.integers(1, 9000)
every_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    @cache
    def write(family):
        folder = tmp_path_factory.mktemp(family)
        return folder, write_tiny_vision_model(folder, family)

    return write


def answers(backend, folder, prompts, max_tokens):
    """Greedy, from one engine that gets them all at once."""
    tokenizer, card = load_tokenizer(find_model(str(folder)))
    engine, tokens = Engine(backend, tokenizer, EngineOptions()), [[] for _ in prompts]
    for number, prompt in enumerate(prompts):
        request = EngineRequest(number, tuple(prompt.tokens), max_tokens, Sampling(temperature=0))
        engine.submit(replace(request, media=tuple(prompt.media), end_tokens=card.end_tokens))
    while not engine.idle:
        for output in engine.step().outputs:
            tokens[output.request_id] += (piece.token for piece in output.pieces)
    return tokens


def reference_answer(model, prompt, max_tokens):
    generated = model.generate(**prompt.inputs, max_new_tokens=max_tokens, do_sample=False)
    tokens = generated[0, len(prompt.tokens) :].tolist()
    return tokens[:-1] if tokens[-1] == model.generation_config.eos_token_id else tokens


@every_family
def test_logits_are_those_of_transformers(family, tiny_model, monkeypatch):
    monkeypatch.setattr(tower, "SLAB_ROWS", 50)
    folder, model = tiny_model(family)
    prompt = Prompt(folder, PICTURES)
    expected = prompt.reference_logits(model)
    backend = load_vision_model(folder, precision="full")
    np.testing.assert_allclose(prompt.logits(backend, 37), expected, atol=2e-4)
    other = Prompt(folder, [blotches(100, 60, seed=3), PICTURES[1]]).reference_logits(model)
    assert mean_kl(expected, prompt.logits(load_vision_model(folder))) < 0.001
    assert mean_kl(expected, other) > 0.01


@every_family
def test_logits_are_the_same_bits_in_any_chunks_and_slabs(family, tiny_model, monkeypatch):
    folder, _ = tiny_model(family)
    prompt = Prompt(folder, PICTURES)
    expected = prompt.logits(load_vision_model(folder))
    monkeypatch.setattr(tower, "SLAB_ROWS", 20)
    np.testing.assert_array_equal(prompt.logits(load_vision_model(folder, threads=1), 7), expected)


@every_family
def test_answers_in_one_batch_are_those_of_transformers(family, tiny_model):
    folder, model = tiny_model(family)
    prompts = [
        Prompt(folder, PICTURES),
        Prompt(folder, PICTURES[::-1]),
        Prompt(folder, PICTURES[:1], question="And this?"),
    ]
    backend = load_vision_model(folder, precision="full", batch_tokens=48)
    assert answers(backend, folder, prompts, 6) == [
        reference_answer(model, each, 6) for each in prompts
    ]


@pytest.mark.parametrize(
    ("family", "detail", "size", "tiles"),
    [
        ("idefics3", "low", (100, 60), 1),
        ("idefics3", "high", (40, 200), 4),
        ("gemma3", "high", (301, 800), 4),
        ("gemma3", "high", (601, 300), 3),
        ("gemma3", "high", (300, 300), 1),
        ("qwen3_vl", "auto", (9, 5), 1),
        ("qwen3_vl", "auto", (500, 333), 1),
    ],
)
def test_images_are_resized_and_cut_as_transformers_does(family, detail, size, tiles, tiny_model):
    folder, model = tiny_model(family)
    prompt = Prompt(folder, [blotches(*size)], detail)
    assert len(prompt.media) == tiles
    logits = prompt.logits(load_vision_model(folder, precision="full"))
    np.testing.assert_allclose(logits, prompt.reference_logits(model), atol=2e-4)


@settings(max_examples=300)
@given(EDGES, EDGES)
def test_smolvlm_has_as_many_tiles_as_in_transformers(width, height):
    tiler, theirs = smolvlm_tilers()
    count, _, _ = theirs.get_number_of_image_patches(height, width)
    tiles = [each for each in tiler.lay_out(ImageFile(b"", width, height)) if each == Tile(8, 8)]
    assert len(tiles) == (count or 5)  # It gives no row at all to a strip under a pixel high.


@cache
def smolvlm_tilers():
    theirs = transformers.Idefics3ImageProcessorPil.from_pretrained(smolvlm_folder())
    return open_vision(find_model(str(smolvlm_folder()))).vision.tiler, theirs


@settings(max_examples=300)
@given(EDGES, EDGES, st.sampled_from([("low", 256), ("auto", 2048), ("high", 4096)]))
def test_qwen_is_scaled_as_in_transformers_up_to_the_limit_of_its_detail(width, height, limit):
    detail, tokens = limit
    [tile] = ScalingTiler(32, 256**2, 4096**2, 3).lay_out(ImageFile(b"", width, height, detail))
    assert 0 < tile.tokens <= tokens
    if max(width, height) <= 200 * min(width, height):
        size = smart_resize(height, width, 32, 256**2, tokens * 32**2)
        assert size == (32 * tile.rows, 32 * tile.columns) or size[0] * size[1] > tokens * 32**2


@pytest.mark.parametrize(
    ("name", "layers", "tokens", "projectors"),
    [
        ("Qwen3-VL-4B-Instruct", 24, 2040, 4),
        ("Qwen3.5-27B", 27, 2040, 1),
        ("gemma-3-multimodal", 27, 256, 1),
    ],
)
def test_published_configs_are_described(name, layers, tokens, projectors):
    config = json.loads((reference_dir() / "configs" / name / "config.json").read_text())
    vision = describe_vision(config, ProcessorConfig())
    [tile] = (
        each for each in vision.tiler.lay_out(ImageFile(b"", 1920, 1080)) if isinstance(each, Tile)
    )
    assert (vision.tower.layers, tile.tokens) == (layers, tokens)
    assert len(vision.tower.projectors) == projectors


def test_smolvlm_answers_as_in_transformers(tmp_path):
    folder = smolvlm_folder()
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    prompts = [
        Prompt(folder, [shape("circle", "red")], "low", "What colour is the circle?"),
        Prompt(folder, [sign("Invoice 20417")], "low", "What does the text say?"),
    ]
    expected = [reference_answer(model, each, 12) for each in prompts]
    tokenizer, _ = load_tokenizer(find_model(str(folder)))
    assert "red" in tokenizer.decode(expected[0]).lower()
    assert "20417" in tokenizer.decode(expected[1])
    for precision in ("full", "int8"):
        backend = load_vision_model(folder, cache_dir=tmp_path, precision=precision)
        assert answers(backend, folder, prompts, 12) == expected


def test_a_folder_that_lacks_its_tower_reads_text(tiny_model, tmp_path, caplog):
    folder = shutil.copytree(tiny_model("gemma3")[0], tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    text = {name: each for name, each in tensors.items() if "language_model" in name}
    save_file(text, folder / "model.safetensors")
    assert not load_vision_model(folder).limits.reads_images
    assert "lack the vision tower's" in caplog.text
    assert "reads only text" in caplog.text


def test_a_model_that_fits_only_without_its_tower_reads_text(tiny_model, caplog):
    folder, _ = tiny_model("qwen3_vl")
    without = load_vision_model(folder, reads_images=False).limits
    whole = load_vision_model(folder).limits
    assert (without.reads_images, whole.reads_images) == (False, True)
    assert whole.memory > without.memory
    assert not load_vision_model(folder, memory=without.memory).limits.reads_images
    assert "no room for the vision tower" in caplog.text


def test_a_tower_does_not_take_the_context_unless_that_is_set(tiny_model):
    folder, _ = tiny_model("qwen3_vl")
    whole = load_vision_model(folder).limits
    memory = whole.memory - (whole.capacity - 1024) * whole.token_bytes
    limits = load_vision_model(folder, memory=memory).limits
    assert (limits.context, limits.reads_images) == (whole.context, False)
    assert load_vision_model(folder, memory=memory, context=900).limits.reads_images


def changed_copy(folder, target, name, change):
    shutil.copytree(folder, target)
    change(stored := json.loads((target / name).read_text()))
    (target / name).write_text(json.dumps(stored))
    return target


@pytest.mark.parametrize(
    ("family", "part", "change", "phrase"),
    [
        ("gemma3", "vision_config", {"num_hidden_layers": 1}, "layers.1.*has no place"),
        ("qwen3_vl", "vision_config", {"deepstack_visual_indexes": [0]}, "list.1.*has no place"),
        ("gemma3", "vision_config", {"hidden_size": 36}, "does not fit the model"),
        ("gemma3", "image_processor", {"size": {"height": 64, "width": 64}}, "tiles of 64"),
        ("idefics3", "image_processor", {"max_image_size": {"longest_edge": 16}}, "tiles of 16"),
        ("idefics3", "image_processor", {"do_resize": False}, "does not resize"),
    ],
)
def test_settings_that_do_not_fit_the_tower_are_named(
    family, part, change, phrase, tiny_model, tmp_path
):
    name = "config.json" if part == "vision_config" else "processor_config.json"
    folder = changed_copy(
        tiny_model(family)[0], tmp_path / "model", name, lambda stored: stored[part].update(change)
    )
    with pytest.raises(ModelError, match=phrase):
        open_vision(find_model(str(folder)))


@pytest.mark.parametrize("change", [{"rescale_factor": 0.01}, {"do_normalize": False}])
def test_pixels_are_scaled_as_the_processor_says(change, tiny_model, tmp_path):
    original, model = tiny_model("qwen3_vl")
    folder = changed_copy(
        original,
        tmp_path / "model",
        "preprocessor_config.json",
        lambda stored: stored.update(change),
    )
    prompt = Prompt(folder, PICTURES[:1])
    logits = prompt.logits(load_vision_model(folder, precision="full"))
    np.testing.assert_allclose(logits, prompt.reference_logits(model), atol=2e-4)


def test_sizes_that_a_nested_llama_leaves_out_are_those_of_transformers():
    stored = {"model_type": "smolvlm", "text_config": {}, "vision_config": {"patch_size": 14}}
    theirs = transformers.LlamaConfig()
    model = describe(stored, None)
    assert (model.width, len(model.layers)) == (theirs.hidden_size, theirs.num_hidden_layers)
    assert model.attentions[0].heads == theirs.num_attention_heads
    assert describe_vision(stored, ProcessorConfig()).tower.output_width == model.width


@pytest.mark.parametrize("trained", [False, True])
def test_an_adapter_that_changes_the_tower_reads_only_text(trained, tiny_model, tmp_path):
    source = find_model(str(tiny_model("gemma3")[0]))
    own = factors("model.vision_tower.encoder.layers.0.self_attn.q_proj")
    own = {name: each * (trained or "lora_A" in name) for name, each in own.items()}
    adapter = write_adapter(tmp_path, source.path, factors() | own)
    sight = find_sight(source, [adapter], load_tokenizer(source)[0])
    assert (sight.processor is None, "merge_and_unload" in sight.why_not) == (trained, trained)


def test_another_back_end_says_that_it_reads_only_text(tiny_model, caplog):
    assert not load_vision_model(tiny_model("idefics3")[0], backend="openvino").limits.reads_images
    assert "On OpenVINO it reads only text" in caplog.text


def test_the_tower_is_cached_beside_the_decoder(tiny_model, tmp_path):
    def files():
        load_vision_model(tiny_model("idefics3")[0], cache_dir=tmp_path)
        return {path.name: path.stat().st_mtime_ns for path in tmp_path.glob("weights/*/*")}

    assert len(first := files()) == 2
    assert files() == first

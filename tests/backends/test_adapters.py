"""An adapter gives PEFT's logits, from either kind of file, over either kind of base."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from stoker.backends.native import load_gguf, load_safetensors
from stoker.core.backend import Chunk
from stoker.core.errors import ModelError
from stoker.formats.adapters import read_adapter
from tests.backends.test_gguf_architectures import CONVERTER
from tests.support.adapters import QUERIES, factors, train_adapter, write_adapter
from tests.support.architectures import CASES
from tests.support.contract import load_options, random_tokens
from tests.support.llama_cpp_sources import llama_cpp_sources
from tests.support.models import reference_logits, write_tiny_model

TOKENS = random_tokens(45, seed=1)
CONVERTED = ["odd-llama", "qwen3.5", "phi3"]
"""The converter reorders the first one's queries and keys, and the second one's heads."""


def linear_layers(model):
    """All that an adapter can change here: no experts, and no vector that gates one."""
    kinds = torch.nn.Linear, torch.nn.Embedding
    modules = [(name, each) for name, each in model.named_modules() if isinstance(each, kinds)]
    return [name for name, each in modules if len(each.weight) > 1]


def trained(folder, case, **lora):
    """Writes `base` and `lora` there, and returns the logits of each."""
    model_type, config = CASES[case]
    model = write_tiny_model(folder / "base", model_type, **config)
    adapted = train_adapter(
        folder / "lora", model, **{"target_modules": linear_layers(model)} | lora
    )
    return reference_logits(model, TOKENS), reference_logits(adapted, TOKENS)


def load(path, precision="full"):
    options = load_options(path.parent / "cache", precision=precision)
    return (load_safetensors if path.is_dir() else load_gguf)(path, options)


def logits_of(backend, adapter=None):
    handle = backend.create()
    logits = backend.forward([Chunk(handle, TOKENS, len(TOKENS), adapter=adapter)]).copy()
    backend.free(handle)
    return logits


def error_of(logits, expected):
    """Of each row."""
    return np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)


def assert_adapts(base, adapter, logits, precision="full", tolerance=1e-4):
    bare, expected = logits
    backend = load(base, precision)
    errors = error_of(logits_of(backend, backend.load_adapter(adapter)), expected)
    # Quantising makes a few tokens choose other experts.
    assert (np.max if precision == "full" else np.median)(errors) < tolerance
    assert np.median(error_of(bare, expected)) > 2 * tolerance


@pytest.mark.parametrize(
    "case",
    [
        "odd-llama",
        "odd-gemma3",
        "phi3",
        "granite4",
        "qwen3.5",
        "lfm2",
        "gemma4-small",
        "gemma4-moe",
    ],
)
def test_every_projection_and_table_is_adapted_as_peft_does_it(tmp_path, case):
    logits = trained(tmp_path, case, r=5, lora_alpha=30)
    assert_adapts(tmp_path / "base", tmp_path / "lora", logits)
    assert_adapts(tmp_path / "base", tmp_path / "lora", logits, "int8", 0.1)


def test_it_follows_the_keys_where_int8_rescales_their_channels(tmp_path):
    model = write_tiny_model(tmp_path / "base", "llama")
    for layer in model.model.layers:
        layer.self_attn.q_proj.weight.data[::2] /= 8
        layer.self_attn.k_proj.weight.data[::2] *= 8
    model.save_pretrained(tmp_path / "base")
    adapted = train_adapter(tmp_path / "lora", model, target_modules=["q_proj", "k_proj"])
    logits = reference_logits(model, TOKENS), reference_logits(adapted, TOKENS)
    assert_adapts(tmp_path / "base", tmp_path / "lora", logits, "int8", 0.1)


def test_each_module_gets_its_own_rank_and_strength(tmp_path):
    logits = trained(
        tmp_path,
        "llama3",
        target_modules=["q_proj", "v_proj", "down_proj"],
        layers_to_transform=[1],
        use_rslora=True,
        rank_pattern={"v_proj": 20},
        alpha_pattern={r"^model.layers.1.mlp.\w+": 3, "proj": 99},
    )
    assert_adapts(tmp_path / "base", tmp_path / "lora", logits)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """By case: a folder of the base and the adapter, each in both forms, and their logits."""
    cases, commands = {}, []
    for case in CONVERTED:
        folder = tmp_path_factory.mktemp(case)
        cases[case] = folder, trained(folder, case)
        for name, more in (
            ("base", ["--no-mtp"] * (case == "qwen3.5")),
            ("lora", ["--base", folder / "base"]),
        ):
            target = folder / f"{name}.gguf"
            commands.append([folder / name, "--outfile", target, "--outtype", "f32", *more])
    commands.append([folder / "base", "--outfile", folder / "q8_0.gguf", "--outtype", "q8_0"])
    lines = json.dumps(commands, default=str)
    done = subprocess.run(
        [sys.executable, CONVERTER, llama_cpp_sources(), lines], capture_output=True, check=False
    )
    assert not done.returncode, done.stderr.decode()[-2000:]
    return cases


@pytest.mark.parametrize("case", CONVERTED)
@pytest.mark.parametrize(
    ("base", "adapter"), [("base", "lora.gguf"), ("base.gguf", "lora"), ("base.gguf", "lora.gguf")]
)
def test_llama_cpps_conversions_give_the_same(converted, case, base, adapter):
    folder, logits = converted[case]
    assert_adapts(folder / base, folder / adapter, logits)


@pytest.mark.parametrize(
    ("case", "base", "precision", "tolerance"),
    [("phi3", "q8_0.gguf", "int8", 0.06), ("odd-llama", "base", "int4", 0.25)],
)
def test_a_base_in_blocks_takes_one_too(converted, case, base, precision, tolerance):
    folder, logits = converted[case]
    assert_adapts(folder / base, folder / "lora", logits, precision, tolerance)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    model = write_tiny_model(folder / "base", "llama")
    train_adapter(folder / "a", model, target_modules=linear_layers(model))
    train_adapter(folder / "b", model, seed=1, r=3, target_modules=["k_proj", "down_proj"])
    return folder


def test_bits_depend_neither_on_what_shares_the_batch_nor_on_what_is_loaded(llama):
    backend = load(llama / "base", "int8")
    expected, stages = {None: logits_of(backend)}, bytes(backend.decoder.program.listed)
    for name in "ab":
        key = backend.load_adapter(llama / name)
        expected[key] = logits_of(backend, key)
    assert len({logits.tobytes() for logits in expected.values()}) == 3
    adapters = {backend.create(): key for key in [*expected] * 2}
    done, random = dict.fromkeys(adapters, 0), np.random.default_rng(0)
    while left := [handle for handle in random.permutation([*done]) if done[handle] < len(TOKENS)]:
        chunks, wanted = [], []
        for handle in left[: random.integers(1, 7)]:
            tokens = TOKENS[done[handle] :][: random.integers(1, 15)]
            done[handle] += len(tokens)
            count = int(random.integers(len(tokens) + 1))
            chunks.append(Chunk(handle, tokens, count, adapter=adapters[handle]))
            wanted.append(expected[adapters[handle]][done[handle] - count : done[handle]])
        np.testing.assert_array_equal(backend.forward(chunks), np.concatenate(wanted))
    assert bytes(backend.decoder.program.listed) == stages


def test_the_key_follows_the_content_and_lasts_until_the_last_unload(llama, tmp_path):
    backend = load(llama / "base")
    key = backend.load_adapter(llama / "b")
    expected = logits_of(backend, key)
    assert backend.load_adapter(shutil.copytree(llama / "b", tmp_path / "copy")) == key
    backend.unload_adapter(key)
    np.testing.assert_array_equal(logits_of(backend, key), expected)
    backend.unload_adapter(key)
    with pytest.raises(ValueError, match="not loaded"):
        logits_of(backend, key)
    others = [
        write_adapter(tmp_path / "plain", None),
        write_adapter(tmp_path / "stronger", None, lora_alpha=9),
        write_adapter(tmp_path / "moved", None, factors(QUERIES.replace("0", "1"))),
    ]
    assert len({key, *map(backend.load_adapter, others)}) == 4


def test_it_holds_no_more_than_it_claims(llama):
    backend = load(llama / "base")
    key = backend.load_adapter(llama / "a")
    program = backend._adapters.program_for([Chunk(0, [1], 1, adapter=key)])
    added = program.arrays[len(backend.decoder.program.arrays) :]
    weights = sum(array.nbytes for array in added if array.flags.c_contiguous)
    assert 0.7 < weights / read_adapter(llama / "a").memory <= 1


@pytest.mark.parametrize("prefix", ["model.language_model.", "language_model.model.", ""])
def test_a_multimodal_or_headless_models_names_are_read(llama, tmp_path, prefix):
    stored = load_file(llama / "b" / "adapter_model.safetensors")
    tensors = {name.replace("base_model.model.model.", prefix): x for name, x in stored.items()}
    tensors |= factors("model.vision_tower.encoder.layers.0.self_attn.k_proj", rank=3)
    backend = load(llama / "base")
    renamed = write_adapter(tmp_path, None, tensors, r=3, lora_alpha=16)
    assert backend.load_adapter(renamed) == backend.load_adapter(llama / "b")


def test_experts_and_weights_that_are_not_finite_are_refused(tmp_path):
    model_type, config = CASES["mixtral"]
    write_tiny_model(tmp_path / "base", model_type, **config)
    backend = load(tmp_path / "base")
    expert = factors("model.layers.0.block_sparse_moe.experts.1.w1", outputs=128)
    diverged = {name: x * np.nan for name, x in factors().items()}
    for tensors, phrase in ((expert, "belongs to an expert"), (diverged, "not all finite")):
        with pytest.raises(ModelError, match=phrase):
            backend.load_adapter(write_adapter(tmp_path / "lora", None, tensors))

"""Loading GGUF files as people have them, on the devices they name, and serving them."""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import psutil
import pytest

from stoker.backends import load_backend
from stoker.backends.llamacpp import devices, load_gguf
from stoker.backends.llamacpp.budget import Budget
from stoker.backends.llamacpp.footprint import Footprint
from stoker.catalog import find_model
from stoker.core.errors import ModelError, OutOfMemoryError, UnsupportedModelError
from stoker.formats.gguf import Gguf, read_gguf
from stoker.tokenizer import load_tokenizer
from tests.support.contract import alone, load_options, random_tokens
from tests.support.gguf import write_tiny_gguf
from tests.support.server import Server

GIB = 2**30


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "tiny.gguf"
    write_tiny_gguf(path, vocabulary=512)
    return path


def load(path, **options):
    return load_gguf(path, load_options(path.parent, threads=1, **options))


def test_a_split_model_loads_from_any_part_and_a_missing_part_is_named(path, tmp_path):
    write_tiny_gguf(tmp_path / "tiny.gguf", vocabulary=512, tensors_per_part=8)
    _, second, third = sorted(tmp_path.iterdir())
    tokens = random_tokens(10, seed=0)
    np.testing.assert_array_equal(alone(load(second), tokens), alone(load(path), tokens))
    assert load_tokenizer(find_model(str(second)))[1] == load_tokenizer(find_model(str(path)))[1]
    third.unlink()
    with pytest.raises(ModelError, match=r"00003-of-00003\.gguf is missing"):
        load(second)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "is cut short"),
        (lambda data: data[:2000], "damaged or cut short"),
        (lambda data: data[:8] + b"\xff" * 16 + data[24:], "damaged or cut short"),
        (lambda data: data[:4] + b"\x01" + data[5:], "GGUF version 1"),
        (lambda _: b"", "not a GGUF file"),
        (lambda _: b"<!doctype html>", "not a GGUF file"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: data.replace(b"blk.1.ffn_up", b"blk.1.ffn_uq"), r"'blk\.1\.ffn_up\.weight'"),
    ],
)
def test_a_damaged_file_is_named_with_the_reason(path, tmp_path, damage, message):
    (damaged := tmp_path / "damaged.gguf").write_bytes(damage(path.read_bytes()))
    with pytest.raises(ModelError, match=message) as refusal:
        load(damaged)
    assert str(damaged) in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "message"),
    [("new.gguf", "architecture 'llama9'.*safetensors"), ("sha256-" + "0" * 64, "only in Ollama")],
)
def test_an_unknown_architecture_is_named(tmp_path, name, message):
    write_tiny_gguf(tmp_path / name, vocabulary=512, metadata={"general.architecture": "llama9"})
    with pytest.raises(UnsupportedModelError, match=message):
        load(tmp_path / name)


def test_without_the_extra_the_command_that_installs_it_is_given(path, monkeypatch):
    source = find_model(str(path))
    assert source.context == 2048
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    with pytest.raises(ModelError, match=r"pip install .*\[gguf\]"):
        load_backend(source, load_options(path.parent, backend="llamacpp"))


def test_another_version_or_a_build_that_does_not_start_is_named(path, monkeypatch):
    source, options = find_model(str(path)), load_options(path.parent, backend="llamacpp")
    monkeypatch.setattr("llama_cpp.__version__", "0.2.90")
    with pytest.raises(ModelError, match=r"0\.2\.90 is not the version.*pip install"):
        load_backend(source, options)
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(path.parent))
    for module in ("llama_cpp", "llama_cpp.llama_cpp"):
        monkeypatch.delitem(sys.modules, module)
    with pytest.raises(ModelError, match="does not start: Shared library"):
        load_backend(source, options)


def test_llama_cpp_speaks_only_at_debug_level(path, capfd, caplog):
    with caplog.at_level(logging.DEBUG, "stoker"):
        alone(load(path, device="cpu", mlock=True), [1, 2])
    assert capfd.readouterr() == ("", "")
    assert "n_ctx" in caplog.text
    assert {record.levelno for record in caplog.records} == {logging.DEBUG}


def test_memory_is_claimed_and_what_cannot_fit_is_refused(path):
    claims = []
    assert load(path, claim_memory=claims.append).limits.memory == max(claims)
    with pytest.raises(OutOfMemoryError, match="--memory"):
        load(path, memory=2**20)
    with pytest.raises(ModelError, match="--context 4096 is beyond the 2048"):
        load(path, context=4096)


def test_weights_do_not_stay_resident_in_the_file_that_they_were_read_from(path, tmp_path):
    (copy := tmp_path / "a copy.gguf").write_bytes(path.read_bytes())
    model = devices.load_weights(read_gguf(copy), devices.Placement(), load_options(tmp_path))
    assert [each.rss for each in psutil.Process().memory_maps() if each.path == str(copy)] == [0]
    del model


@pytest.mark.parametrize("device", ["cuda9", "cpu@3", "gpu@", "@", ","])
def test_an_absent_device_is_an_error(path, device):
    with pytest.raises(ModelError, match=r"finds no GPU .* Its devices are: cpu"):
        load(path, device=device)


@dataclass(frozen=True)
class FakeGpu:
    name: str
    family: str
    free: int
    integrated: bool = False

    def free_bytes(self):
        return self.free


@pytest.mark.parametrize(
    ("device", "names", "layers"),
    [
        (None, ["CUDA0", "CUDA1"], 33),
        ("CPU", [], 0),
        ("gpu@0", [], 0),
        ("cuda@10", ["CUDA0", "CUDA1"], 10),
        ("cuda:1", ["CUDA1"], 18),
        ("Vulkan0, CUDA0@99", ["Vulkan0", "CUDA0"], 33),
    ],
)
def test_gpus_take_the_layers_that_fit_or_that_are_asked_for(
    path, monkeypatch, device, names, layers
):
    gpus = [
        FakeGpu("Vulkan0", "Vulkan", 16 * GIB, integrated=True),
        FakeGpu("CUDA0", "CUDA", 8 * GIB),
        FakeGpu("CUDA1", "CUDA", 4 * GIB),
    ]
    monkeypatch.setattr(devices, "list_gpus", lambda: gpus)
    metadata = {"general.architecture": "llama", "llama.block_count": 32}
    placement = devices.place(Gguf((path,), metadata, {}, 5 * GIB), device)
    assert ([gpu.name for gpu in placement.gpus], placement.layers) == (names, layers)


def test_the_context_shrinks_to_fit_a_gpu_unless_it_was_asked_for(tmp_path):
    def plan(**options):
        placement = devices.Placement((FakeGpu("CUDA0", "CUDA", GIB),), layers=33, share=1)
        options = load_options(tmp_path, memory=64 * GIB, **options)
        return Budget(options, placement, 2**17, 5 * GIB, Footprint(True, 2**17)).plan()

    assert plan().size.context == 2048
    with pytest.raises(OutOfMemoryError, match="--device gpu@16"):
        plan(context=4096)


@pytest.mark.parametrize(
    ("footprint", "spare", "context", "planned"),
    [
        (Footprint(True, 2**17), 4, None, (16384, 64, True)),
        (Footprint(True, 2**17), 4, 32768, (32768, 64, False)),
        (Footprint(True, 2**17), 1, None, (8192, 64, False)),
        (
            Footprint(False, 2**16, window=1024, window_token_bytes=2**15),
            32,
            None,
            (2**17, 16, True),
        ),
        (Footprint(False, 2**17, window=4096, window_token_bytes=2**17), 4, None, (8192, 16, True)),
        (Footprint(False, 0, recurrent_bytes=2**26), 3, None, (2**17, 4, True)),
    ],
)
def test_memory_goes_to_a_useful_context_first_and_then_to_speed(
    tmp_path, footprint, spare, context, planned
):
    memory = (5 + spare) * GIB + 300 * 2**20
    options = load_options(tmp_path, memory=memory, context=context)
    plan = Budget(options, devices.Placement(), 2**17, 5 * GIB, footprint).plan()
    assert (plan.size.context, plan.layout.slots, plan.layout.swaps) == planned
    assert plan.size.memory <= memory


def test_a_server_answers_alike_together_alone_and_after_a_restart(tmp_path):
    models = tmp_path / "models"
    references = {
        name: write_tiny_gguf(models / f"{name}.gguf", name, vocabulary=512)
        for name in ("llama", "jamba")
    }
    (models / "cut.gguf").write_bytes((models / "llama.gguf").read_bytes()[:-99])
    system = {"role": "system", "content": "Answer in a few words. " * 30}

    def ask(server, model, question):
        messages = [system, {"role": "user", "content": question}]
        body = {"model": model, "messages": messages}
        reply = server.ask("/v1/chat/completions", **body, temperature=0, max_tokens=8)
        tokens = server.ask("/tokenize", **body)["tokens"]
        assert reply["choices"][0]["message"]["content"] == greedy(model, tokens)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    def greedy(model, tokens):
        import torch

        reply = references[model].generate(torch.tensor([tokens]), max_new_tokens=8)
        added = reply[0, len(tokens) :].tolist()
        return tokenizer.decode([token for token in added if token not in tokenizer.controls])

    tokenizer, _ = load_tokenizer(find_model(str(models / "llama.gguf")))
    arguments = (
        "--models-dir",
        models,
        "--precision",
        "full",
        "--threads",
        1,
        "--backend",
        "llamacpp",
    )
    with Server(tmp_path, *arguments) as server, ThreadPoolExecutor(6) as clients:
        asked = [(model, f"Is {number} odd?") for model in references for number in range(3)]
        cached = list(clients.map(lambda each: ask(server, *each), asked))
        assert sum(count > 256 for count in cached) == 4
        refusal = server.post("/v1/completions", model="cut", prompt="a")
        assert "cut short" in refusal.json()["error"]["message"]
    assert "llama_model_loader" not in server.log
    with Server(tmp_path, *arguments) as server:
        assert all(ask(server, model, "And 9?") > 256 for model in references)

"""Fuzzes the readers of model files, and the native back end. Only a ModelError may come out.

usage: python -m scripts.fuzz gguf|safetensors|loader CORPUS_FOLDER [LIBFUZZER_FLAG ...]

It needs atheris: `pip install --target /tmp/atheris atheris`, and that folder in PYTHONPATH. To
repeat a finding, name its file in place of the folder. To check the kernels' memory accesses too:

    python -m scripts.fuzz sanitize    # With GCC. Installing Stoker again undoes it.
    LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
        ASAN_OPTIONS=detect_leaks=0 python -m scripts.fuzz loader CORPUS_FOLDER -runs=0

GCC's sanitizer hides the coverage from the fuzzer, so that replays a corpus grown without it.
"""

import json
import logging
import random
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["stoker"]):
    from stoker.backends.native import arrays
    from stoker.backends.native.kernels import build
    from stoker.core.errors import ModelError
    from stoker.formats.gguf import read_gguf
    from stoker.models.gguf_tensors import decoder_in
    from stoker.models.tensors import load_decoder
    from tests.support import damaged_models

SEEDS = 200
LARGEST_SEED = 2**15
LIMITS = ["-timeout=20", "-rss_limit_mb=2048"]
SANITIZERS = ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def gguf(folder, data):
    (path := folder / "model.gguf").write_bytes(data)
    _, tensors = decoder_in(read_gguf(path, lists=["tokenizer.ggml.tokens"]), None)
    for name in tensors.shapes:
        tensors.read_raw(name)


def gguf_seed(folder, pick):
    return damaged_models.write_any_gguf(folder, pick).read_bytes()


def safetensors(folder, data):
    """The input is config.json, a zero byte, and model.safetensors."""
    config, _, weights = data.partition(b"\0")
    (folder / "config.json").write_bytes(config)
    (folder / "model.safetensors").write_bytes(weights)
    _, tensors = load_decoder(folder, None)
    for name in tensors.shapes:
        tensors.read(name)


def safetensors_seed(folder, pick):
    damaged_models.write_any_checkpoint(folder, pick)
    return b"\0".join((folder / name).read_bytes() for name in ("config.json", "model.safetensors"))


def mutate_config(data, size, seed):
    """Changes to bytes seldom leave valid JSON, so half of the changes are to keys."""
    config, zero, weights = data.partition(b"\0")
    if seed % 2:
        with suppress(ValueError, TypeError):
            changed = damaged_models.changed_config(json.loads(config), random.Random(seed).choice)
            return (json.dumps(changed).encode() + zero + weights)[:size]
    return atheris.Mutate(data, size)


def loader(folder, data):
    """The input is the decisions by which a model is made and damaged, so most such models run."""
    source = atheris.FuzzedDataProvider(data)

    def pick(options):
        return options[source.ConsumeIntInRange(0, len(options) - 1)]

    if pick([True, False]):
        damaged_models.run_any_model(folder, pick)
    else:
        damaged_models.run_any_description(pick)


def loader_seed(folder, pick):
    return bytes(pick(range(256)) for _ in range(64))


TARGETS = {
    "gguf": (gguf, gguf_seed, None),
    "safetensors": (safetensors, safetensors_seed, mutate_config),
    "loader": (loader, loader_seed, None),
}


def fuzz(name, corpus, *flags):
    target, make_seed, mutator = TARGETS[name]
    if not Path(corpus).exists():
        Path(corpus).mkdir(parents=True)
        for number in range(SEEDS):
            with tempfile.TemporaryDirectory() as folder:
                seed = make_seed(Path(folder), random.Random(number).choice)
            if len(seed) <= LARGEST_SEED:
                Path(corpus, f"seed-{number}").write_bytes(seed)

    def test(data):
        with tempfile.TemporaryDirectory() as folder, suppress(ModelError):
            target(Path(folder), data)

    # A sanitizer sees no overrun that ends in spare bytes, or in mapped memory.
    arrays._CACHE_LINE, arrays._HUGE_PAGE = 4, 2**40
    logging.disable()
    warnings.simplefilter("error")
    atheris.Setup([sys.argv[0], *LIMITS, *flags, corpus], test, custom_mutator=mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    if sys.argv[1:] == ["sanitize"]:
        build.build_library(build.FOLDER / build.library_name(), ["gcc"], SANITIZERS)
    elif len(sys.argv) > 2 and sys.argv[1] in TARGETS:
        fuzz(*sys.argv[1:])
    else:
        sys.exit(__doc__)

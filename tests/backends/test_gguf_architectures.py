"""Each architecture's GGUF file, from llama.cpp's own converter, gives transformers' logits."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from stoker.backends.native import load_gguf
from tests.support.architectures import CASES as SAFETENSORS_CASES
from tests.support.architectures import YARN
from tests.support.contract import alone, load_options, mean_kl, median_kl, random_tokens
from tests.support.llama_cpp_sources import llama_cpp_sources
from tests.support.models import TINY, reference_logits, write_tiny_model

CONVERTER = Path(__file__).parents[1] / "support" / "convert_to_gguf.py"


def like(case, **changes):
    model_type, config = SAFETENSORS_CASES[case]
    return model_type, config | changes


# The converter stores no window but Gemma's and Phi's, and no pattern of layers. Nor does it store
# the scale of Gemma's queries, which follows from the sizes.
GEMMA = {"layer_types": None, "num_hidden_layers": 7, "query_pre_attn_scalar": 32}
GRANITE_4 = {
    "layer_types": ["attention"] * TINY["num_hidden_layers"],
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "shared_intermediate_size": TINY["intermediate_size"],
    "position_embedding_type": "rope",
}
CASES = {
    "llama": like("llama"),
    "llama3": like("llama3"),
    "llama-linear": like("llama", rope_parameters={"rope_type": "linear", "factor": 4.0}),
    "mistral": like("mistral", sliding_window=None),
    "qwen2": ("qwen2", {"rope_parameters": YARN | {"beta_fast": 4.0, "beta_slow": 2.0}}),
    "qwen3": like("qwen3", tie_word_embeddings=True),
    "gemma3": like("gemma3", **GEMMA),
    "gemma3-27b": like("gemma3", **GEMMA | {"num_hidden_layers": 62, "query_pre_attn_scalar": 16}),
    "phi3": like("phi3", original_max_position_embeddings=2048),
    "phi4-mini": like("phi4-mini", original_max_position_embeddings=128),
    "granite": like("granite", attention_bias=True),
    "granite4": ("granitemoehybrid", GRANITE_4),
    "smollm3": ("smollm3", {"num_hidden_layers": 5}),
    **{case: like(case) for case in ("mixtral", "qwen3-moe", "granite-moe", "granite-moe-shared")},
    "gpt-oss": like("gpt-oss", swiglu_limit=7.0),
    "granite4-hybrid": like("granite4"),
    "granite4-hybrid-dense": like("granite4-dense", position_embedding_type="nope"),
    **{case: like(case) for case in ("qwen3.5", "qwen3.5-moe", "ministral3", "gemma2")},
    "lfm2": like("lfm2", conv_bias=False),
    "lfm2-moe": like("lfm2-moe", routed_scaling_factor=1.0),
    **{case: like(case) for case in ("gemma4-small", "gemma4-moe")},
}
VARIANTS = {
    "fused": ["--outtype", "f32", "--fuse-qkv"],
    "split": ["--outtype", "f32", "--split-max-tensors", "9", "--no-tensor-first-split"],
    **{kind: ["--outtype", kind] for kind in ("f16", "bf16", "q8_0")},
}
QUANTISED = ["gpt-oss", "granite4-hybrid", "qwen3.5-moe", "lfm2-moe", "gemma4-small", "gemma4-moe"]
TOKENS = random_tokens(150, seed=1)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """The folder of the files, and each case's model in transformers."""
    sources, folder = llama_cpp_sources(), tmp_path_factory.mktemp("converted")
    models = {}
    for case, (model_type, config) in CASES.items():
        models[case] = write_tiny_model(folder / case, model_type, **config)
        # The converter cuts Gemma's embedding to the length of this.
        vocabulary = {"model": {"vocab": [""] * TINY["vocab_size"]}, "added_tokens": []}
        (folder / case / "tokenizer.json").write_text(json.dumps(vocabulary))
    # transformers now saves another name than Granite 4's configs have, and the converter reads.
    for granite in folder.glob("granite4*/config.json"):
        granite.write_text(granite.read_text().replace("full_attention", "attention"))
    commands = [[case, "--outfile", f"{case}.gguf", "--outtype", "f32"] for case in CASES]
    commands += [
        [case, "--outfile", f"{case}.q8_0.gguf", "--outtype", "q8_0"] for case in QUANTISED
    ]
    for command in commands:
        command += ["--no-mtp"] * command[0].startswith("qwen3.5")
    commands += [["llama", "--outfile", f"{name}.gguf", *more] for name, more in VARIANTS.items()]
    command = [sys.executable, CONVERTER, sources, json.dumps(commands)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder, models


def logits(path, tokens=TOKENS, precision="full", **options):
    options = load_options(path.parent / "cache", threads=1, precision=precision, **options)
    return alone(load_gguf(path, options), tokens)


@pytest.mark.parametrize("case", CASES)
def test_logits_match_transformers(converted, case):
    folder, models = converted
    expected = reference_logits(models[case], TOKENS)
    np.testing.assert_allclose(logits(folder / f"{case}.gguf"), expected, atol=2e-4)


def test_a_short_context_takes_longropes_short_factors(converted):
    folder, models = converted
    expected = reference_logits(models["phi4-mini"], TOKENS[:100])
    found = logits(folder / "phi4-mini.gguf", TOKENS[:100], context=128)
    np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize("pattern", ["fused.gguf", "split-00001-*", "split-00003-*"])
def test_fusing_and_splitting_change_nothing(converted, pattern):
    folder, _ = converted
    [path] = folder.glob(pattern)
    np.testing.assert_array_equal(logits(path), logits(folder / "llama.gguf"))


@pytest.mark.parametrize("precision", ["full", "int8"])
@pytest.mark.parametrize("kind", ["f16", "bf16", "q8_0"])
def test_narrower_types_stay_close_to_transformers(converted, kind, precision):
    folder, models = converted
    expected = reference_logits(models["llama"], TOKENS)
    found = logits(folder / f"{kind}.gguf", precision=precision)
    assert mean_kl(expected, found) < 2e-3
    assert np.linalg.norm(found - expected) < 0.08 * np.linalg.norm(expected)


@pytest.mark.parametrize("case", QUANTISED)
def test_experts_and_hybrids_run_from_blocks(converted, case):
    folder, models = converted
    found = logits(folder / f"{case}.q8_0.gguf", precision="int8")
    assert median_kl(reference_logits(models[case], TOKENS), found) < 5e-3

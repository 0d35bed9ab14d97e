"""Both back ends that build a model from its description give transformers' logits."""

import json

import numpy as np
import pytest

from stoker.backends import native, openvino
from stoker.core.backend import Chunk
from stoker.core.errors import ModelError, UnsupportedModelError
from tests.support.architectures import CASES, DENSE, LLAMA3
from tests.support.contract import alone, load_options, mean_kl, median_kl, random_tokens
from tests.support.models import reference_logits, write_tiny_model


def load(folder, package=native, precision="full"):
    return package.load_safetensors(folder, load_options(folder / "cache", precision=precision))


def edit_config(folder, drop=(), **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(
        json.dumps({key: config[key] for key in config.keys() - drop})
    )


def count_experts(config):
    return config.get("num_experts") or config.get("num_local_experts")


def at_int8(folder, model_type, config):
    """transformers' logits, and ours."""
    tokens = random_tokens(250, seed=1)
    expected = reference_logits(write_tiny_model(folder, model_type, **config), tokens)
    return expected, alone(load(folder, precision="int8"), tokens)


@pytest.mark.parametrize("case", CASES)
def test_int8_stays_close_to_transformers(tmp_path, case):
    """Every token takes every expert here, so that no near tie decides anything."""
    model_type, config = CASES[case]
    if experts := count_experts(config):
        config = config | dict.fromkeys(
            {"top_k_experts", "num_experts_per_tok"} & config.keys(), experts
        )
    expected, logits = at_int8(tmp_path, model_type, config)
    # KL says little where logits are flat. Nine products, each off by 2%, come to 6%. Qwen3.5's
    # tiny model has twice the layers.
    depth = 2 if case.startswith("qwen3.5") else 1
    assert mean_kl(expected, logits) < 2e-3 * depth
    assert np.linalg.norm(logits - expected) < 0.08 * depth**0.5 * np.linalg.norm(expected)


@pytest.mark.parametrize("case", [case for case in CASES if count_experts(CASES[case][1])])
def test_at_int8_most_tokens_take_the_same_experts(tmp_path, case):
    assert median_kl(*at_int8(tmp_path, *CASES[case])) < 5e-3


@pytest.mark.parametrize(
    ("package", "case"),
    [*((native, case) for case in CASES), *((openvino, case) for case in DENSE)],
)
def test_logits_match_transformers_through_chunks_and_batches(tmp_path, package, case):
    model_type, config = CASES[case]
    model = write_tiny_model(tmp_path, model_type, **config)
    backend = load(tmp_path, package)
    texts = {backend.create(): random_tokens(150, seed) for seed in (1, 2)}
    expected = {handle: reference_logits(model, tokens) for handle, tokens in texts.items()}
    done = dict.fromkeys(texts, 0)
    for sizes in [(50, 1), (1, 70), (33, 1), (1, 1), (64, 76), (1, 1)]:
        spans = {
            handle: slice(done[handle], done[handle] + size)
            for handle, size in zip(texts, sizes, strict=True)
        }
        chunks = [
            Chunk(handle, texts[handle][span], span.stop - span.start)
            for handle, span in spans.items()
        ]
        wanted = np.concatenate([expected[handle][span] for handle, span in spans.items()])
        np.testing.assert_allclose(backend.forward(chunks), wanted, atol=2e-4)
        done = {handle: span.stop for handle, span in spans.items()}


@pytest.mark.parametrize(
    ("case", "old_keys"),
    [
        (
            "llama3",
            {
                "rope_theta": 5e5,
                "rope_scaling": {k: v for k, v in LLAMA3.items() if k != "rope_theta"},
            },
        ),
        ("qwen2", {"rope_theta": 1e4, "rope_scaling": None}),
        (
            "gemma3",
            {
                "rope_theta": 1e6,
                "rope_local_base_freq": 100.0,
                "sliding_window_pattern": 2,
                "rope_scaling": {"type": "linear", "factor": 8.0},
            },
        ),
    ],
)
def test_configs_of_transformers_4_mean_the_same(tmp_path, case, old_keys):
    model = write_tiny_model(tmp_path, CASES[case][0], **CASES[case][1])
    edit_config(tmp_path, drop={"rope_parameters", "layer_types"}, **old_keys)
    tokens = random_tokens(100, seed=3)
    np.testing.assert_allclose(
        alone(load(tmp_path), tokens), reference_logits(model, tokens), atol=2e-4
    )


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "falcon"}, "falcon"),
        ({"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, "dynamic"),
        ({"hidden_act": "relu2"}, "relu2"),
        ({"layer_types": ["chunked_attention"] * 2}, "chunked_attention"),
        ({"num_hidden_layers": 1}, "model.layers.1"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, changes, named):
    write_tiny_model(tmp_path, "llama")
    edit_config(tmp_path, **changes)
    with pytest.raises(UnsupportedModelError, match=named):
        load(tmp_path)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"num_hidden_layers": 3}, "lack model.layers.2"),
        ({"vocab_size": 600}, r"\[512, 64\], but config.json implies \[600, 64\]"),
        ({"num_key_value_heads": 4}, "k_proj.weight has the shape"),
        ({"intermediate_size": 64}, "mlp.* has the shape"),
    ],
)
def test_a_config_that_does_not_fit_its_weights_is_refused(tmp_path, changes, named):
    write_tiny_model(tmp_path, "llama")
    edit_config(tmp_path, **changes)
    with pytest.raises(ModelError, match=named):
        load(tmp_path)

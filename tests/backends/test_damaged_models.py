"""Whatever a model's files hold, the native back end runs it or refuses it with a ModelError."""

import random

import pytest

from stoker.core.errors import ModelError
from stoker.models.architectures import describe
from tests.support.damaged_models import run_any_description, run_any_model

CONFIG = {
    "model_type": "llama",
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
}


def test_any_model_runs_or_is_refused(tmp_path):
    ran = []
    for seed in range(150):
        (folder := tmp_path / f"seed-{seed}").mkdir()
        ran.append(run_any_model(folder, random.Random(seed).choice))
    assert min(ran.count(True), ran.count(False)) > 30


def test_any_description_runs_or_is_refused():
    ran = [run_any_description(random.Random(seed).choice) for seed in range(200)]
    assert min(ran.count(True), ran.count(False)) > 40


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"head_dim": 4098}, "4,?098"),
        ({"intermediate_size": 2**21}, "2,?097,?152"),
        ({"head_dim": 7}, "8 of a head's 7 channels"),
        ({"rope_theta": 1e-320}, "rope_theta"),
        ({"rope_scaling": {"rope_type": "linear", "factor": 1e-45}}, "factor"),
        ({"model_type": "granite", "logits_scaling": 1e-45}, "logits_scaling"),
        ({"model_type": "granite", "embedding_multiplier": 1e308}, "embedding_multiplier"),
    ],
)
def test_a_config_that_the_kernels_cannot_take_is_refused_by_its_key(change, cause):
    describe(CONFIG, None)
    with pytest.raises(ModelError, match=cause):
        describe(CONFIG | change, None)


def test_llama_3s_scaling_with_no_band_is_a_step():
    def frequencies(**rope):
        return describe(CONFIG | rope, None).attentions[0].rotary.frequencies

    band = {"low_freq_factor": 2, "high_freq_factor": 2}
    scaled = frequencies(rope_scaling={"rope_type": "llama3", "factor": 4, **band})
    assert [a / b for a, b in zip(frequencies(), scaled, strict=True)] == [1] * 3 + [4] * 5

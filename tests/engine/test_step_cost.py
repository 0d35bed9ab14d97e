import numpy as np
import pytest

from stoker.core.backend import Sparsity
from stoker.engine.step_cost import StepCostModel


def observe(cost, sizes, weights_pass, token, steps=200):
    random = np.random.default_rng(0)
    for size in random.choice(sizes, steps).tolist():
        seconds = (weights_pass + token * (size - 1)) * random.normal(1, 0.05)
        cost.observe_forward(seconds, size, 0)


@pytest.mark.parametrize("sizes", [[1, 1, 1, 3, 9], [3, 4, 6, 9], [8, 12, 30]])
def test_both_terms_are_learnt_with_or_without_steps_of_one_token(sizes):
    cost = StepCostModel()
    observe(cost, sizes, 0.08, 0.005)
    assert cost.forward_seconds(1) == pytest.approx(0.08, rel=0.15)
    assert cost.decode_token_seconds(beside=1) == pytest.approx(0.005, rel=0.3)


def test_it_recovers_from_a_cold_start_and_a_stall_and_follows_the_machine():
    cost = StepCostModel()
    cost.observe_forward(5, 1, 0)
    observe(cost, [1, 4], 0.08, 0.005, steps=60)
    cost.observe_forward(60, 4, 0)
    observe(cost, [1, 4], 0.04, 0.0025, steps=60)
    assert cost.forward_seconds(1) == pytest.approx(0.04, rel=0.15)
    assert cost.forward_seconds(4) == pytest.approx(0.0475, rel=0.15)


def test_a_mixture_of_experts_costs_what_its_tokens_read():
    """The step is simulated: each token draws 8 of 128 experts, which are 60% of what it reads."""
    random, cost = np.random.default_rng(0), StepCostModel(Sparsity(0.6, 8 / 128))

    def seconds(tokens):
        taken = {each for _ in range(tokens) for each in random.choice(128, 8, replace=False)}
        return 0.1 * (0.4 + 0.6 * len(taken) / 8) + 0.01 * (tokens - 1)

    for size in random.choice([1, 2, 4], 100).tolist():
        cost.observe_forward(seconds(size), size, 0)
        cost.observe_forward(seconds(256), 0, 256)
    assert cost.forward_seconds(48) == pytest.approx(seconds(48), rel=0.15)
    assert cost.decode_token_seconds(beside=1) > 3 * cost.decode_token_seconds(beside=64)
    # By the cost of a token in a whole chunk, 36 would seem to fit.
    assert seconds(1 + cost.prefill_tokens(0.5, beside=1)) == pytest.approx(0.6, rel=0.15)

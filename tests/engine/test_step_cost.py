import numpy as np
import pytest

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
    assert cost.decode_token_seconds == pytest.approx(0.005, rel=0.3)


def test_it_recovers_from_a_cold_start_and_a_stall_and_follows_the_machine():
    cost = StepCostModel()
    cost.observe_forward(5, 1, 0)
    observe(cost, [1, 4], 0.08, 0.005, steps=60)
    cost.observe_forward(60, 4, 0)
    observe(cost, [1, 4], 0.04, 0.0025, steps=60)
    assert cost.forward_seconds(1) == pytest.approx(0.04, rel=0.15)
    assert cost.forward_seconds(4) == pytest.approx(0.0475, rel=0.15)

"""Vision towers on the kernels, and their tiles in a decoder, against transformers."""

from functools import cache

import numpy as np
import pytest

from tests.support.contract import mean_kl
from tests.support.vision import (
    FAMILIES,
    Prompt,
    blotches,
    load_vision_model,
    write_tiny_vision_model,
)

PICTURES = [blotches(100, 60, seed=1), blotches(30, 75, seed=2)]


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    @cache
    def write(family):
        folder = tmp_path_factory.mktemp(family)
        return folder, write_tiny_vision_model(folder, family)

    return write


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_are_those_of_transformers(family, tiny_model):
    folder, model = tiny_model(family)
    prompt = Prompt(folder, PICTURES)
    expected = prompt.reference_logits(model)
    full = prompt.logits(load_vision_model(folder, precision="full"))
    np.testing.assert_allclose(full, expected, atol=2e-4)
    print(mean_kl(expected, prompt.logits(load_vision_model(folder))))

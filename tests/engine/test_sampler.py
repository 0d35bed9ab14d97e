from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import TypicalLogitsWarper

from stoker.core.sampling import Sampling
from stoker.engine.sampler import Sampler, _most_typical, _weights, largest
from tests.engine.fakes import Letters


def by_the_book(logits, sampling):
    """Temperature, top_k, top_p, min_p, with a full sort."""
    order = np.argsort(-logits, kind="stable")[: sampling.top_k]
    chances = np.exp((logits[order].astype(np.float64) - logits.max()) / sampling.temperature)
    chances /= chances.sum()
    kept = (np.cumsum(chances) - chances < sampling.top_p) & (
        chances >= sampling.min_p * chances[0]
    )
    kept[0] = True
    return dict(zip(order[kept].tolist(), chances[kept] / chances[kept].sum(), strict=True))


def greedy(logits, prompt=(), reply=(), **fields):
    sampler = Sampler(Sampling(temperature=0, **fields), 0, prompt, Letters())
    for token in reply:
        sampler.record(token)
    return sampler.sample(np.array(logits, np.float32))


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"temperature": 0.5},
        {"top_k": 3},
        {"top_p": 0.6},
        {"top_p": 0},
        {"min_p": 0.2},
        {"top_k": 9, "top_p": 0.9, "min_p": 0.1},
    ],
    ids=str,
)
def test_draws_follow_the_textbook_distribution(fields):
    logits = np.random.default_rng(0).normal(size=2000).astype(np.float32) * 3
    sampling, draws = Sampling(seed=1, **fields), 2000
    sampler, expected = Sampler(sampling, 0, (), Letters()), by_the_book(logits, sampling)
    seen = Counter(sampler.sample(logits.copy()) for _ in range(draws))
    assert seen.keys() <= expected.keys()
    for token, chance in expected.items():
        assert abs(seen[token] - draws * chance) <= 4 * (draws * chance) ** 0.5 + 3


@given(st.integers(0, 99), st.integers(1, 3000), st.integers(0, 40))
def test_largest_agrees_with_a_sort(seed, size, count):
    values = np.random.default_rng(seed).normal(size=size).round(1).astype(np.float32)
    assert (
        largest(values, min(count, size)).tolist()
        == np.argsort(-values, kind="stable")[:count].tolist()
    )


@given(
    st.integers(0, 1499),
    st.sampled_from([1e-5, 1, 100]),
    st.sampled_from([None, 5]),
    st.sampled_from([0.5, 1]),
    st.sampled_from([1e-300, 0.5, 1]),
)
def test_a_masked_token_is_never_drawn(allowed, temperature, top_k, top_p, typical_p):
    logits = np.full(1500, -np.inf, np.float32)
    logits[allowed] = -50
    assert (
        Sampler(Sampling(temperature, top_p, top_k, typical_p=typical_p), 0, (), Letters()).sample(
            logits
        )
        == allowed
    )


def test_presence_counts_once_and_frequency_each_time_in_the_reply_alone():
    assert greedy([2.0, 0.5], reply=[0, 0], presence_penalty=1) == 0
    assert greedy([2.0, 0.5], reply=[0, 0], presence_penalty=2) == 1
    assert greedy([2.0, 0.5], reply=[0, 0], frequency_penalty=1) == 1
    assert greedy([2.0, 0.5], prompt=[0, 0], presence_penalty=2, frequency_penalty=2) == 0


def test_repetition_is_a_ratio_over_prompt_and_reply():
    assert greedy([2.0, 1.5], prompt=[0], repetition_penalty=1.5) == 1
    assert greedy([2.0, 1.5], reply=[0, 0, 0], repetition_penalty=1.2) == 0
    assert greedy([-1.0, -1.2], reply=[0], repetition_penalty=1.5) == 1


@given(
    st.lists(st.integers(0, 5), max_size=8),
    st.lists(st.integers(0, 5), max_size=8),
    st.integers(-1, 18),
)
def test_repeat_last_n_bounds_all_three_penalties(prompt, reply, window):
    sampling = Sampling(
        0, repetition_penalty=2, presence_penalty=1, frequency_penalty=0.25, repeat_last_n=window
    )
    sampler, logits = Sampler(sampling, 0, prompt, Letters()), np.full(6, 8, np.float32)
    for token in reply:
        sampler.record(token)
    sampler.sample(logits)
    seen, said = (each[::-1][: None if window < 0 else window] for each in (prompt + reply, reply))
    assert logits.tolist() == [
        (4 if token in seen else 8) - (token in said) - said.count(token) / 4 for token in range(6)
    ]


@pytest.mark.parametrize("typical_p", [0.05, 0.5, 0.95])
@pytest.mark.parametrize("spread", [0.1, 2, 8])
def test_typical_p_keeps_what_transformers_keeps(spread, typical_p):
    for seed in range(10):
        logits = np.random.default_rng(seed).normal(size=500).round(1).astype(np.float32) * spread
        logits[::7] = -np.inf
        warped = TypicalLogitsWarper(typical_p)(None, torch.tensor(logits[None]).double())[0]
        kept = _most_typical(_weights(logits, 1), Sampling(typical_p=typical_p))
        assert kept.tolist() == np.flatnonzero(warped.isfinite()).tolist()


def test_typical_p_can_drop_the_likeliest_token_and_follows_top_k():
    def drawn(**fields):
        sampler = Sampler(Sampling(typical_p=0.3, seed=0, **fields), 0, (), Letters())
        logits = np.log(np.array([1, 1, 1, 1, 3, 1.1], np.float32))
        return {sampler.sample(logits.copy()) for _ in range(100)}

    assert drawn() == {0, 1, 2, 3, 5}
    assert drawn(top_k=2) == {4}


def test_logit_bias_is_added():
    assert greedy([2.0, 1.5], logit_bias={1: 0.6}) == 1
    assert greedy([2.0, 1.5], logit_bias={1: 0.4}) == 0


@pytest.mark.parametrize("top_k", [40, 1000])
def test_top_k_under_a_tight_grammar_sorts_only_what_is_allowed(top_k, monkeypatch):
    sizes, argsort = [], np.argsort

    def counting(values, **options):
        sizes.append(len(values))
        return argsort(values, **options)

    monkeypatch.setattr(np, "argsort", counting)
    logits = np.full(150_000, -np.inf, np.float32)
    logits[[7, 90_000, 149_999]] = 0
    assert Sampler(Sampling(top_k=top_k), 0, (), Letters()).sample(logits) in (7, 90_000, 149_999)
    assert sizes == [3]
